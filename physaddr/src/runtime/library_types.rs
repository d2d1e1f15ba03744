//! Gives a standard library's inner types the names that its users know: containers, reference counts and locks.

use super::{ALL, Words, is_library_namespace, starts_with_any};
use crate::model::data_name::{DataName, Step};

/// How the names of some inner types start, and the name that a user knows them by.
type Aliases = &'static [(Words, &'static str)];

/// One library's types, as DWARF names them.
pub struct Types {
    /// Those that are in none of its namespaces, such as slices: how their names start, and their whole names.
    pub prefixes: Words,
    pub names: Words,
    /// Whether a `typedef` is of one of its anonymous types.
    pub is_typedef: fn(&str) -> bool,
    /// How the names of some types start, some of their members, and what a user calls those.
    pub members: &'static [(Words, Words, &'static str)],
    /// The types that have or reach a reference count.
    pub counted_pointers: Aliases,
    pub containers: Aliases,
}

impl Types {
    pub const NONE: Self = Self {
        prefixes: &[],
        names: &[],
        is_typedef: |_| false,
        members: &[],
        counted_pointers: &[],
        containers: &[],
    };
}

fn all() -> impl Iterator<Item = &'static Types> {
    ALL.iter().map(|runtime| &runtime.types)
}

/// For a type that no namespace shows to be a library's.
pub fn is_library_type(name: &str) -> bool {
    all().any(|types| starts_with_any(name, types.prefixes) || types.names.contains(&name))
}

pub fn is_library_typedef(name: &str) -> bool {
    all().any(|types| (types.is_typedef)(name))
}

/// The type's alias, and its generic arguments.
fn alias(library_type: &str, aliases: impl Fn(&Types) -> Aliases) -> Option<(&'static str, &str)> {
    all().flat_map(aliases).find_map(|(starts, alias)| {
        Some((*alias, starts.iter().find_map(|start| library_type.strip_prefix(start))?))
    })
}

/// Such as `vector<Order>` or `map<Key>`, for where nothing says whose it is.
pub fn container(library_type: &str) -> Option<DataName> {
    let (container, arguments) = alias(library_type, |types| types.containers)?;
    // libstdc++ builds a set as a map whose elements are their own keys.
    let is_set = library_type.starts_with('_') && arguments.contains("::_Identity");
    let container = if is_set { container.replace("map", "set") } else { container.to_owned() };
    Some(DataName::new(format!("{container}<{}>", first_argument(arguments))))
}

/// Such as `Arc<Config>`.
pub fn counted_pointer(library_type: &str) -> Option<DataName> {
    let (pointer, arguments) = alias(library_type, |types| types.counted_pointers)?;
    Some(DataName::new(format!("{pointer}<{}>", first_argument(arguments))))
}

pub fn member(library_type: &str, member: &str) -> Option<Step> {
    let mut known = all().flat_map(|types| types.members);
    let (.., name) = known
        .find(|(starts, members, _)| starts_with_any(library_type, starts) && members.contains(&member))?;
    Some(Step::Field((*name).into()))
}

pub fn is_count(step: &Step) -> bool {
    let Step::Field(field) = step else { return false };
    all().flat_map(|types| types.members).any(|(.., name)| *name == &**field && *name != "lock")
}

/// Without the scopes that it is in. It keeps an argument of its own only if it is a library's container or pointer.
fn first_argument(arguments: &str) -> String {
    let (mut path, mut depth, mut inner) = (String::new(), 0u32, None::<&str>);
    for (at, letter) in arguments.char_indices() {
        match (letter, depth) {
            (',' | '>' | ')', 0) => break,
            ('<' | '(', _) => {
                inner = if (letter, depth) == ('<', 0) { Some(&arguments[at + 1..]) } else { inner };
                depth += 1;
            }
            ('>' | ')', _) => depth -= 1,
            (':', 0) => (path, inner) = (String::new(), None),
            (_, 0) => path.push(letter),
            _ => {}
        }
    }
    let name: &str =
        path.trim_start_matches("const ").trim_end_matches(['*', ' ']).trim_end_matches(" const");
    let is_librarys: bool =
        arguments.trim_start_matches("const ").split("::").next().is_some_and(is_library_namespace);
    match inner {
        _ if name == "basic_string" => "string".to_owned(),
        Some(inner) if is_librarys => format!("{name}<{}>", first_argument(inner)),
        _ => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_goes_by_the_users_own_type() {
        let name = |library_type| counted_pointer(library_type).map(|name| name.to_string());
        assert_eq!(name("ArcInner<service::Config>").unwrap(), "Arc<Config>");
        assert_eq!(
            name("__shared_ptr<const db::Schema<int>, (__gnu_cxx::_Lock_policy)2>").unwrap(),
            "shared_ptr<Schema>"
        );
        assert_eq!(
            name("_Sp_counted_ptr<Schema*, (__gnu_cxx::_Lock_policy)2>").unwrap(),
            "shared_ptr<Schema>"
        );
        assert_eq!(name("vector<int>"), None);
    }

    #[test]
    fn a_container_goes_by_its_key_or_its_element() {
        let name = |library_type| container(library_type).unwrap().to_string();
        assert_eq!(
            name("_Hashtable<gold::Pool<char>::Key, std::pair<const gold::Pool<char>::Key, long> >"),
            "unordered_map<Key>"
        );
        assert_eq!(name("_Rb_tree<int, int, std::_Identity<int> >"), "set<int>");
        assert_eq!(name("RawTable<(alloc::string::String, u64), alloc::alloc::Global>"), "HashMap<String>");
        assert_eq!(name("vector<(anonymous namespace)::Order*, std::allocator<Order*> >"), "vector<Order>");
        assert_eq!(name("vector<std::vector<db::Row, std::allocator<db::Row> > >"), "vector<vector<Row>>");
        assert_eq!(name("vector<std::__cxx11::basic_string<char> >"), "vector<string>");
    }
}
