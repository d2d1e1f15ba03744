//! The name of some bytes of data: a variable or a type, and the way from there to the bytes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::layout::Holder;

/// Stands for a function's saved registers, spilled values and temporaries.
pub const UNNAMED_IN_FRAME: &str = "<stack>";

/// It prints as an expression, such as `pool.shard[3].hits`, `*next` or `table+0x40`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataName {
    /// A variable, a type or a mapping.
    pub root: Arc<str>,
    pub path: Vec<Step>,
    /// The way leads through a pointer, to the value that it points at.
    pub is_pointee: bool,
    /// The user's own structs around the bytes, outermost first.
    pub holders: Vec<Holder>,
}

/// Names that print alike are equal, whatever is known of their structs.
impl PartialEq for DataName {
    fn eq(&self, other: &Self) -> bool {
        (&self.root, &self.path, self.is_pointee) == (&other.root, &other.path, other.is_pointee)
    }
}

impl Eq for DataName {}

impl Hash for DataName {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.root, &self.path, self.is_pointee).hash(hasher);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
pub enum Step {
    #[display(".{_0}")]
    Field(Arc<str>),
    /// `None` where any element may be meant.
    #[display("[{}]", _0.map_or(String::new(), |index| index.to_string()))]
    Index(Option<i64>),
    /// Any element of a Fortran array.
    #[display("()")]
    Subscripts,
    /// In bytes, where no type says what lies there.
    #[display("+{_0:#x}")]
    Offset(u64),
}

impl DataName {
    pub fn new(root: impl Into<Arc<str>>) -> Self {
        Self { root: root.into(), path: Vec::new(), is_pointee: false, holders: Vec::new() }
    }

    pub fn then(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.path.extend(steps);
        self
    }

    fn with_path(&self, path: Vec<Step>) -> Self {
        Self { path, is_pointee: self.is_pointee, ..Self::new(self.root.clone()) }
    }

    /// The name that all elements of an array have in common, or all bytes of an untyped variable.
    pub fn without_indices(&self) -> Self {
        let typed = self.path.iter().take_while(|step| !matches!(step, Step::Offset(_)));
        let path =
            typed.map(|step| if matches!(step, Step::Index(_)) { Step::Index(None) } else { step.clone() });
        self.with_path(path.collect())
    }

    pub fn has_field(&self) -> bool {
        self.path.iter().any(|step| matches!(step, Step::Field(_)))
    }

    pub fn has_offset(&self) -> bool {
        self.path.iter().any(|step| matches!(step, Step::Offset(_)))
    }

    /// The innermost struct that the bytes are a field of.
    pub fn owner(&self) -> Option<Self> {
        let position = self.path.iter().rposition(|step| matches!(step, Step::Field(_)))?;
        Some(self.with_path(self.path[..position].to_vec()))
    }

    /// Such as `.hits[2]`, if this is a field of `owner`.
    pub fn within(&self, owner: &Self) -> Option<String> {
        let rest = self.path.strip_prefix(owner.path.as_slice())?;
        let is_field = (&self.root, self.is_pointee) == (&owner.root, owner.is_pointee)
            && matches!(rest.first(), Some(Step::Field(_)));
        is_field.then(|| rest.iter().map(Step::to_string).collect())
    }

    /// From the last field on, for where there is little room.
    pub fn short(&self) -> String {
        match self.owner().and_then(|owner| self.within(&owner)) {
            Some(field) => field[1..].to_owned(),
            None => self.to_string(),
        }
    }
}

impl fmt::Display for DataName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", if self.is_pointee { "*" } else { "" }, self.root)?;
        self.path.iter().try_for_each(|step| write!(out, "{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(name: &str) -> Step {
        Step::Field(name.into())
    }

    #[test]
    fn it_prints_as_an_expression() {
        let name = DataName::new("pool").then([field("shard"), Step::Index(Some(3)), field("hits")]);
        assert_eq!(name.to_string(), "pool.shard[3].hits");
        assert_eq!(name.without_indices().to_string(), "pool.shard[].hits");
        assert_eq!(name.short(), "hits");
        assert_eq!(DataName { is_pointee: true, ..DataName::new("next") }.to_string(), "*next");
    }

    #[test]
    fn punctuation_in_a_root_is_no_step() {
        let name = DataName::new("/srv/shard[1].db").then([Step::Offset(64)]);
        assert_eq!(name.without_indices().to_string(), "/srv/shard[1].db");
        assert_eq!((name.owner(), name.has_field()), (None, false));
    }

    #[test]
    fn only_a_field_is_within_its_owner() {
        let (owner, other) = (DataName::new("stats"), DataName::new("stats2"));
        assert_eq!(owner.clone().then([field("errors")]).within(&owner).unwrap(), ".errors");
        assert_eq!(owner.clone().then([Step::Index(None)]).within(&owner), None);
        assert_eq!(other.then([field("errors")]).within(&owner), None);
    }
}
