//! A struct in the syntax of its language.

use crate::advice::layout::{Proposal, is_tuple};
use crate::model::layout::{Language, Layout, Member, MemberKind};
use crate::runtime::contended::ANNOTATION;

/// The first and the last line of the struct's declaration. `attribute` follows C's keyword.
pub fn brackets(layout: &Layout, attribute: &str) -> [String; 2] {
    let name = layout.name.split(['<', '[']).next().unwrap_or_default();
    match layout.language {
        Language::Rust if is_tuple(layout) => [format!("struct {name}("), ");".into()],
        Language::Rust => [format!("struct {name} {{"), "}".into()],
        Language::Go => [format!("type {} struct {{", name.rsplit('.').next().unwrap_or(name)), "}".into()],
        Language::Java => [format!("class {} {{", name.rsplit('$').next().unwrap_or(name)), "}".into()],
        _ if layout.is_typedef => [format!("typedef struct {attribute}{{"), format!("}} {name};")],
        _ if name.is_empty() => [format!("struct {attribute}{{"), "}".into()],
        _ => [format!("struct {attribute}{name} {{"), "};".into()],
    }
}

/// With an alignment of `align`, if that is given.
pub fn declare(language: Language, member: &Member, align: Option<u64>) -> String {
    let declaration = &member.declaration;
    match (language, align.max(member.is_aligned.then_some(member.align))) {
        _ if member.kind == MemberKind::Implicit => format!("// {declaration}"),
        (Language::Rust, _) => format!("{declaration},"),
        (Language::Go, _) => declaration.to_string(),
        (Language::Cpp, Some(align)) => format!("alignas({align}) {declaration};"),
        (Language::C, Some(align)) => format!("_Alignas({align}) {declaration};"),
        _ => format!("{declaration};"),
    }
}

/// The lines of the new struct, each with whether it has changed.
pub fn lines(proposal: &Proposal) -> Vec<(String, bool)> {
    let (layout, align, is_aligned) = (&proposal.layout, proposal.align, proposal.change.is_aligned);
    let (above, attribute) = match layout.language {
        Language::Rust if proposal.has_own_lines() => {
            (Some(format!("#[repr(C, align({align}))]")), String::new())
        }
        Language::Rust => (Some("#[repr(C)]".to_owned()), String::new()),
        Language::Java if is_aligned => (Some(ANNOTATION.to_owned()), String::new()),
        Language::Cpp if is_aligned => (None, format!("alignas({align}) ")),
        Language::C if is_aligned => (None, format!("__attribute__((aligned({align}))) ")),
        _ => (None, String::new()),
    };
    let ([first, last], is_go) = (brackets(layout, &attribute), layout.language == Language::Go);
    let padding = |bytes: u64, number: usize| match is_go {
        true => (format!("\t_ [{bytes}]byte"), true),
        false => (format!("    _pad{number}: [u64; {}],", bytes / 8), true),
    };
    let mut lines: Vec<(String, bool)> = above.into_iter().chain([first]).map(|line| (line, true)).collect();
    for (number, placed) in proposal.members.iter().enumerate() {
        lines.extend(placed.padding.map(|bytes| padding(bytes, number)));
        if let (Language::Java, Some(first)) = (layout.language, placed.group) {
            lines.push((format!("    {ANNOTATION}(\"{}\")", layout.members[first].name), true));
        }
        let indent: &str = if is_go { "\t" } else { "    " };
        let declaration = declare(layout.language, &layout.members[placed.position], placed.align);
        lines.push((format!("{indent}{declaration}"), placed.is_moved || placed.align.is_some()));
    }
    lines.extend(proposal.padding.map(|bytes| padding(bytes, proposal.members.len())));
    lines.push((last, true));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::advice::struct_change::StructChange;

    /// Three words: `a`, `limit` and `b`.
    fn stats(language: Language, declare: fn(&str) -> String) -> Layout {
        let member = |(name, offset): (&str, u64)| Member {
            name: name.into(),
            kind: MemberKind::Field,
            offset,
            size: 8,
            align: 8,
            is_aligned: false,
            declaration: declare(name).into(),
        };
        let members = [("a", 0), ("limit", 8), ("b", 16)].map(member).into();
        Layout {
            name: "stats".into(),
            is_typedef: false,
            language,
            size: 24,
            file: None,
            source_line: None,
            members,
        }
    }

    fn proposed(layout: &Layout, change: &StructChange) -> (String, Vec<u64>, u64) {
        let proposal = Proposal::new(&layout.clone().into(), change.clone(), 64).unwrap();
        let source = lines(&proposal);
        let lines: Vec<&str> = source.iter().map(|(line, _)| line.trim()).collect();
        (lines.join(" "), proposal.members.iter().map(|field| field.offset).collect(), proposal.size)
    }

    #[test]
    fn each_language_parts_writers_in_its_own_way() {
        let change = StructChange { apart: vec![vec![0], vec![2]], ..StructChange::default() };
        for (layout, source) in [
            (
                stats(Language::C, |name| format!("long {name}")),
                "struct stats { long limit; _Alignas(64) long a; _Alignas(64) long b; };",
            ),
            (
                stats(Language::Rust, |name| format!("{name}: u64")),
                "#[repr(C, align(64))] struct stats { limit: u64, _pad1: [u64; 7], a: u64, _pad2: [u64; 7], b: u64, }",
            ),
            (
                stats(Language::Go, |name| format!("{name} int64")),
                "type stats struct { limit int64 _ [56]byte a int64 _ [56]byte b int64 _ [56]byte }",
            ),
        ] {
            assert_eq!(proposed(&layout, &change), (source.to_owned(), vec![0, 64, 128], 192));
        }
    }

    #[test]
    fn neighbours_keep_their_order_and_readers_come_together() {
        let layout = stats(Language::Cpp, |name| format!("long {name}"));
        assert_eq!(
            proposed(&layout, &StructChange { is_aligned: true, ..StructChange::default() }),
            ("struct alignas(64) stats { long a; long limit; long b; };".to_owned(), vec![0, 8, 16], 64)
        );
        assert_eq!(
            proposed(&layout, &StructChange { together: vec![0, 2], ..StructChange::default() }),
            ("struct stats { long a; long b; long limit; };".to_owned(), vec![0, 8, 16], 24)
        );
    }
}
