//! Whose type some data has. Only the user's own can be padded or laid out anew.

use crate::analysis::backing::kind_of;
use crate::analysis::names::is_in_runtime;
use crate::model::chunk::BackingKind;
use crate::model::layout::Layout;
use crate::profile::Profile;
use crate::profile::line::Use;
use crate::runtime::is_runtime_type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    User,
    Kernel,
    /// A language's runtime or standard library.
    Library,
}

/// `key` is the busiest use of the data. `name` is the type's, or where no layout is known, the root of the data's name.
pub fn owner_of(profile: &Profile, key: &Use, name: &str, layout: Option<&Layout>) -> Owner {
    if kind_of(profile, key) == Some(BackingKind::Kernel) {
        Owner::Kernel
    } else if is_runtime_type(name, layout) || is_in_runtime(profile, key.site) {
        Owner::Library
    } else {
        Owner::User
    }
}
