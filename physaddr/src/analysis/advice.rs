//! One sentence on what to do about a line. It never promises a speed-up: a share of time is not a cost.

use super::sharing::{JudgedLine, Uses};
use super::sharing::{Reason, Verdict};
use super::sides::{Collision, Side, Usage, collision, groups, sides};
use crate::model::data_name::{DataName, Step};
use crate::profile::Profile;

/// How a sentence refers to a side.
#[derive(PartialEq)]
enum Label<'a> {
    Name(&'a DataName),
    Offset(u8),
}

/// Each label once.
fn labels<'a>(sides: impl Iterator<Item = &'a Side>) -> Vec<Label<'a>> {
    let mut labels: Vec<Label<'a>> = Vec::new();
    for side in sides {
        let label = side.name.as_deref().map_or(Label::Offset(side.offset), Label::Name);
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
    labels
}

fn in_words(labels: &[Label<'_>]) -> String {
    let word = |label: &Label<'_>| match label {
        Label::Name(name) => name.to_string(),
        Label::Offset(offset) => format!("+{offset}"),
    };
    let words: Vec<String> = labels.iter().map(word).collect();
    let text = match words.as_slice() {
        [] => return "the contested bytes".to_owned(),
        [only] => only.clone(),
        [first @ .., last] if words.len() <= 4 => format!("{} and {last}", first.join(", ")),
        _ => format!("{} and {} more", words[..3].join(", "), words.len() - 3),
    };
    if labels.iter().all(|label| matches!(label, Label::Offset(_))) {
        format!("the bytes at {text}")
    } else {
        text
    }
}

/// The outermost array in which the writers part ways. Several fields of one element are not that.
fn array_of_different_elements(writers: &[&Side]) -> Option<DataName> {
    let names: Vec<&DataName> = writers.iter().map(|side| side.name.as_deref()).collect::<Option<_>>()?;
    let (first, others) = names.split_first().filter(|(_, others)| !others.is_empty())?;
    let agree = |depth: usize| others.iter().all(|other| other.path.get(depth) == first.path.get(depth));
    let depth = (0..first.path.len()).find(|depth| !agree(*depth));
    let is_any = |step: &Step| matches!(step, Step::Index(None) | Step::Subscripts);
    let is_element = |name: &&DataName, depth: usize| matches!(name.path.get(depth), Some(Step::Index(_)));
    let depth = match depth {
        Some(depth) if names.iter().all(|name| is_element(name, depth)) => depth,
        // With no indices to compare, only a name that comes twice shows two elements.
        _ if (1..names.len()).any(|at| names[..at].contains(&names[at])) => {
            first.path[..depth.unwrap_or(first.path.len())].iter().rposition(is_any)?
        }
        _ => return None,
    };
    let array = DataName { path: first.path[..depth].to_vec(), ..DataName::clone(first) };
    others.iter().all(|other| other.root == first.root).then(|| array.without_indices())
}

/// `neighbours` is the type of the objects that collide, if that is known to be the trouble.
fn separate(sides: &[Side], neighbours: Option<&str>, line_size: u64) -> String {
    let writers: Vec<&Side> = sides.iter().filter(|side| side.usage.is_written).collect();
    let written = labels(writers.iter().copied());
    let mut read = labels(sides.iter().filter(|side| !side.usage.is_written));
    read.retain(|label| !written.contains(label));

    // Several fields that one thread writes are one side.
    let usages: Vec<&Usage> = writers.iter().map(|side| &side.usage).collect();
    let has_one_writer =
        usages.iter().all(|usage| usage.owners().len() == 1 && usage.owners() == usages[0].owners());
    if let Some(array) = array_of_different_elements(&writers).filter(|_| !has_one_writer) {
        return format!(
            "Different threads write different elements of {array}. Pad each element to {line_size} bytes."
        );
    }
    if let Some(name) = neighbours {
        return format!(
            "Different threads use neighbouring objects of type {name}. Align each object to {line_size} bytes."
        );
    }
    // One name in two places of a line is one field of two objects.
    let is_repeated = |side: &&Side| {
        side.name.is_some()
            && sides.iter().any(|other| other.name == side.name && other.offset.abs_diff(side.offset) >= 8)
    };
    if !has_one_writer && writers.iter().all(is_repeated) {
        return format!(
            "Different threads write neighbouring objects ({}). Align each object to {line_size} bytes.",
            in_words(&written)
        );
    }

    let groups: Vec<Vec<usize>> = groups(&usages, !read.is_empty());
    if (written.len() <= 1 || groups.len() == 1) && !read.is_empty() {
        return format!(
            "Writes to {} take the line from the threads that read {}. Move them {line_size} bytes apart.",
            in_words(&written),
            in_words(&read)
        );
    }
    // One name cannot tell the sides apart, and their offsets can.
    let by_offset: Vec<Label<'_>> = sides.iter().map(|side| Label::Offset(side.offset)).collect();
    let fix = match (written.len(), sides.len()) {
        (1, 1) => format!("Give {} a cache line of its own", in_words(&written)),
        (1, _) => format!("Give {} a cache line each", in_words(&by_offset)),
        _ if (2..written.len()).contains(&groups.len()) => {
            let members =
                |group: &Vec<usize>| in_words(&labels(group.iter().map(|position| writers[*position])));
            format!(
                "Give each of these a cache line: {}",
                groups.iter().map(members).collect::<Vec<_>>().join("; ")
            )
        }
        _ => format!("Give {} a cache line each", in_words(&written)),
    };
    format!("Different threads write different bytes. {fix}.")
}

pub fn for_line(profile: &Profile, line: &JudgedLine<'_>, uses: &Uses<'_>) -> Option<String> {
    let separate = || {
        let is_unseen = line.detail.as_ref().is_some_and(|detail| detail.has_unseen_writer);
        let unseen = " No sample shows the other writer: it may be a store that never stalls, another process, the kernel or a device.";
        let sides: Vec<Side> = sides(profile, line, uses);
        let neighbours = match collision(profile, &sides) {
            Some(Collision::Neighbours(id)) => profile.tables.layouts.get(&id).map(|layout| &*layout.name),
            _ => None,
        };
        separate(&sides, neighbours.filter(|name| !name.is_empty()), profile.line_size)
            + if is_unseen { unseen } else { "" }
    };
    Some(match (line.verdict, line.reason) {
        (Verdict::FalseSharing, _) => separate(),
        (Verdict::Mixed, _) => format!("{} Some bytes are truly shared too, and padding will not help those.", separate()),
        (Verdict::TrueSharing, _) => "Threads use the same bytes, so padding will not help. Split the data by thread, or update it less often.".into(),
        (_, Reason::TakeTurns) => "The threads were seldom on this line at the same time, so sharing it costs little.".into(),
        (_, Reason::NeverTwoCpus) => "Its threads were never seen on two CPUs at once. If they should be, give them two idle CPUs.".into(),
        (_, Reason::Folded) => "It has more users than fit in memory. Raise --memory-limit.".into(),
        (_, Reason::WindowTooLong) => "To tell whether threads run together, use the default -F and --window.".into(),
        (_, Reason::SharedTable) => "Threads pick among many words here, and seldom queue for the line. Padding would gain little; a table for each thread would.".into(),
        (_, Reason::MappingUnknown) => "Its mapping could not be read, so other processes may share it. CAP_SYS_PTRACE would tell.".into(),
        (_, Reason::UnseenAccesses) => "Other threads spent much time at accesses with no address, which may be to this line.".into(),
        (_, Reason::TooFewSamples) if line.detail.as_ref().is_some_and(|detail| !detail.victims.is_empty()) => {
            format!("This may be false sharing. Sample for longer{}.", if profile.run.confirms || !profile.handoffs.is_empty() { "" } else { ", or add --confirm" })
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(offset: u8, name: Option<DataName>, is_written: bool) -> Side {
        Side::new(offset, name.map(Into::into), is_written)
    }

    fn field(name: &str) -> Option<DataName> {
        Some(DataName::new("stats").then([Step::Field(name.into())]))
    }

    fn element(index: i64) -> Option<DataName> {
        Some(DataName::new("slots").then([Step::Index(Some(index))]))
    }

    #[test]
    fn each_shape_has_its_own_fix() {
        for (sides, fix) in [
            (
                [side(0, field("a"), true), side(8, field("b"), true)],
                "Give stats.a and stats.b a cache line each.",
            ),
            (
                [side(0, element(0), true), side(8, element(1), true)],
                "elements of slots. Pad each element to 64 bytes.",
            ),
            (
                [side(0, field("a"), true), side(32, field("a"), true)],
                "objects (stats.a). Align each object to 64 bytes.",
            ),
            (
                [side(0, field("a"), true), side(8, field("b"), false)],
                "that read stats.b. Move them 64 bytes apart.",
            ),
            ([side(0, None, true), side(8, None, true)], "Give the bytes at +0 and +8 a cache line each."),
        ] {
            assert!(separate(&sides, None, 64).ends_with(fix), "{}", separate(&sides, None, 64));
        }
    }

    #[test]
    fn an_array_is_blamed_only_where_its_elements_differ() {
        let (at, field) = (|index| Step::Index(Some(index)), |name: &str| Step::Field(name.into()));
        let advice = |first: Vec<Step>, second: Vec<Step>| {
            let [first, second] = [first, second].map(|path| Some(DataName::new("arr").then(path)));
            separate(&[side(0, first, true), side(8, second, true)], None, 64)
        };
        assert!(
            advice(vec![at(3), field("v"), at(1)], vec![at(4), field("k")]).contains("elements of arr. ")
        );
        assert!(
            advice(vec![at(3), field("v"), at(0)], vec![at(3), field("v"), at(1)])
                .contains("elements of arr[].v. ")
        );
        assert!(advice(vec![Step::Index(None)], vec![Step::Index(None)]).contains("elements of arr. "));
        assert!(
            advice(vec![at(0), field("a")], vec![at(0), field("b")]).contains("Give arr[0].a and arr[0].b")
        );
    }

    #[test]
    fn sides_with_one_name_go_by_their_offsets() {
        let pointee = || Some(DataName { is_pointee: true, ..DataName::new("p") });
        let advice = separate(&[side(0, pointee(), true), side(4, pointee(), true)], None, 64);
        assert!(advice.ends_with("Give the bytes at +0 and +4 a cache line each."), "{advice}");
    }

    #[test]
    fn no_list_is_empty_when_no_write_was_sampled() {
        assert!(
            separate(&[side(8, field("b"), false)], None, 64)
                .starts_with("Writes to the contested bytes take")
        );
        assert!(separate(&[], None, 64).ends_with("Give the contested bytes a cache line each."));
    }
}
