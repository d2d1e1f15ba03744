//! A new layout for a struct, within what its language can say. It moves as little as it can.

use std::sync::Arc;

use super::struct_change::StructChange;
use crate::model::layout::{Language, Layout, MemberKind};
use crate::runtime::contended;

#[derive(Clone, Debug, Default)]
pub struct Placed {
    /// Among the layout's members.
    pub position: usize,
    pub offset: u64,
    pub is_moved: bool,
    /// It starts a line by asking for this alignment, or after this many bytes of explicit padding.
    pub align: Option<u64>,
    pub padding: Option<u64>,
    /// If it is in a group that has a line of its own, the position of that group's first member.
    pub group: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Proposal {
    pub layout: Arc<Layout>,
    pub change: StructChange,
    pub members: Vec<Placed>,
    /// Explicit, after the last member.
    pub padding: Option<u64>,
    pub size: u64,
    pub align: u64,
}

fn align_up(offset: u64, align: u64) -> u64 {
    offset.checked_next_multiple_of(align.max(1)).unwrap_or(offset)
}

pub fn is_tuple(layout: &Layout) -> bool {
    layout.language == Language::Rust && layout.members.iter().any(|member| &*member.name == "0")
}

/// The members in their new order. Each group after the first starts a line.
fn groups(layout: &Layout, change: &StructChange, moved: &[usize]) -> Vec<Vec<usize>> {
    let members = &layout.members;
    let is_by_compiler = matches!(layout.language, Language::Rust | Language::Java) && !is_tuple(layout);
    let order: Vec<usize> =
        if is_by_compiler { layout.in_memory_order() } else { (0..members.len()).collect() };
    let (implicit, explicit): (Vec<usize>, Vec<usize>) =
        order.into_iter().partition(|at| members[*at].kind == MemberKind::Implicit);
    // A flexible array must stay last.
    let tail = explicit
        .last()
        .copied()
        .filter(|at| members[*at].size == 0 && members[*at].kind == MemberKind::Array);
    let rest = explicit.into_iter().filter(|at| !moved.contains(at));
    let mut groups: Vec<Vec<usize>> =
        vec![implicit.into_iter().chain(change.together.clone()).chain(rest).collect()];
    groups.extend(change.apart.clone());
    groups.iter_mut().for_each(|group| group.retain(|at| Some(*at) != tail));
    if change.apart.is_empty() {
        groups[0].extend(tail)
    } else {
        groups.push(Vec::from_iter(tail))
    }
    groups
}

impl Proposal {
    /// `None` where the language cannot say it.
    pub fn new(layout: &Arc<Layout>, change: StructChange, line_size: u64) -> Option<Self> {
        let (language, members) = (layout.language, &layout.members);
        let moved: Vec<usize> =
            change.together.iter().chain(change.apart.iter().flatten()).copied().collect();
        let is_fixed = |at: &usize| {
            is_tuple(layout) || matches!(members[*at].kind, MemberKind::Implicit | MemberKind::Bits)
        };
        if language == Language::Other || moved.iter().any(is_fixed) {
            return None;
        }
        let groups: Vec<Vec<usize>> = groups(layout, &change, &moved);
        let mut new =
            Self { layout: layout.clone(), change, members: Vec::new(), padding: None, size: 0, align: 1 };
        for (number, group) in groups.iter().enumerate() {
            for position in group.iter().copied() {
                let starts_line = position == group[0] && !new.members.is_empty();
                let placed = if starts_line { new.leave_line(line_size) } else { Placed::default() };
                let (is_moved, group) = (moved.contains(&position), (number > 0).then_some(group[0]));
                new.place(Placed { position, is_moved, group, ..placed });
            }
        }
        match language {
            _ if !new.has_own_lines() => {}
            Language::Go | Language::Java => new.padding = new.leave_line(line_size).padding,
            _ => new.align = new.align.max(line_size),
        }
        new.size = align_up(new.size, new.align);
        // An annotated class is padded after its header too.
        if language == Language::Java && new.change.is_aligned {
            let ends = new.members.iter_mut().skip(1).map(|member| &mut member.offset).chain([&mut new.size]);
            ends.for_each(|offset| *offset = offset.saturating_add(contended::PADDING_BYTES));
        }
        Some(new)
    }

    /// Whether it keeps other objects off its lines.
    pub fn has_own_lines(&self) -> bool {
        self.change.is_aligned || !self.change.apart.is_empty()
    }

    /// Puts whatever comes next on another line than what came before, and says by which alignment or padding.
    fn leave_line(&mut self, line_size: u64) -> Placed {
        let (gap, is_explicit) = match self.layout.language {
            // Go cannot align a struct, so the gap must do wherever that starts.
            Language::Go => (line_size - (1 << (self.size | self.align).trailing_zeros().min(3)), true),
            Language::Rust => (align_up(self.size, line_size) - self.size, true),
            Language::Java => (contended::PADDING_BYTES, false),
            _ => return Placed { align: Some(line_size), ..Placed::default() },
        };
        self.size = self.size.saturating_add(gap);
        Placed { padding: (is_explicit && gap > 0).then_some(gap), ..Placed::default() }
    }

    fn place(&mut self, placed: Placed) {
        let member = &self.layout.members[placed.position];
        let align: u64 = member.align.max(placed.align.unwrap_or(1));
        let offset =
            if member.kind == MemberKind::Implicit { member.offset } else { align_up(self.size, align) };
        self.size = self.size.max(offset.saturating_add(member.size));
        self.align = self.align.max(align);
        self.members.push(Placed { offset, ..placed });
    }
}
