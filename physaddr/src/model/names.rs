//! The names of code and data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chunk::{Location, ObjectId, SiteId};
use super::data_name::DataName;
use super::layout::{Layout, LayoutId};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub source_line: Option<u32>,
    /// `symbol+offset`, or failing that `mapping+offset`.
    pub code: Arc<str>,
}

/// What an access is for, as its code shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Idiom {
    /// It takes, frees or waits for a lock.
    Lock,
    /// An atomic update that is no lock's.
    Count,
    /// In its loop, the address comes from what the round before loaded.
    Chain,
    /// It follows the instruction with which a loop pauses while it waits.
    Spin,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteName {
    /// The innermost frame that is not a standard library's, where there is one.
    pub frame: Frame,
    /// The standard library's frames that are inlined in it, innermost first. In a script, those that made the access.
    pub inlined: Vec<Frame>,
    pub stack: Vec<Frame>,
    /// The data, as the type of the instruction's pointer names it.
    pub data: Option<Arc<DataName>>,
    pub idiom: Option<Idiom>,
    /// Without `data`: what was tried, and why each failed.
    pub why_unnamed: Option<Arc<str>>,
    /// What would give a better name.
    pub hint: Option<Arc<str>>,
    /// `frame` is the Python or JavaScript function on whose behalf the code ran.
    pub is_script: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Names {
    pub sites: Vec<(SiteId, SiteName)>,
    pub variables: Vec<(Location, Arc<DataName>)>,
    pub objects: Vec<(ObjectId, Arc<DataName>)>,
    /// Those that these names are the first to refer to.
    pub layouts: Vec<(LayoutId, Arc<Layout>)>,
}

/// What a view or a recording still lacks.
#[derive(Default)]
pub struct Wanted {
    pub sites: Vec<SiteId>,
    /// Each with the site of one access to it.
    pub variables: Vec<(Location, SiteId)>,
    pub objects: Vec<ObjectId>,
}

impl Names {
    pub fn extend(&mut self, more: Self) {
        self.sites.extend(more.sites);
        self.variables.extend(more.variables);
        self.objects.extend(more.objects);
        self.layouts.extend(more.layouts);
    }
}
