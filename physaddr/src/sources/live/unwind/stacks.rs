//! Unwinds the stacks that the kernel sends: one for each sample with `-g` or in a script, and else a short one now and then.

use std::time::{Duration, Instant};

use physaddr_common::abi::{Count, Key};
use physaddr_common::arch::{RETURN_ADDRESS_MASK, is_kernel};
use rustc_hash::FxHashMap;

use super::{Code, StackCopy, Unwinder};
use crate::capture::ring::StackRecord;
use crate::model::address::VirtAddr;
use crate::model::chunk::{StackSample, Warning};
use crate::sources::attribute::{Attributor, Context};
use crate::sys::credit::Credit;

const MAX_WHOLE_FRAMES: usize = 128;
/// From an unoptimised atomic, through a lock's slow path and its guard, to the user's code.
const MAX_SHORT_FRAMES: usize = 10;

/// For the stacks that nobody asked for, since a script decides how much new code there is to unwind through.
const SCRIPT_CREDIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct StackFrame {
    ip: VirtAddr,
    /// An address in the instruction itself. For a return address, that is the call.
    pub inside: VirtAddr,
    pub is_jit: bool,
}

pub struct Stacks {
    unwinder: Unwinder,
    /// As with `-g`. Otherwise a whole stack serves only to find the function of a script.
    keeps_callers: bool,
    credit: Credit,
    /// By CPU and number. A count follows its stack within two drains, so the older half goes at each.
    whole: [FxHashMap<(u16, u32), Vec<StackFrame>>; 2],
    pub samples: Vec<StackSample>,
    dropped: u64,
    cut: u64,
}

/// The one caller that a recipe finds, or none.
pub fn sole_caller(key: &Key) -> Option<VirtAddr> {
    (key.caller != 0).then_some(VirtAddr(key.caller & RETURN_ADDRESS_MASK))
}

impl Stacks {
    pub fn new(keeps_callers: bool) -> Self {
        let (unwinder, whole, samples) = Default::default();
        Self {
            unwinder,
            keeps_callers,
            credit: Credit::new(SCRIPT_CREDIT),
            whole,
            samples,
            dropped: 0,
            cut: 0,
        }
    }

    pub fn has_whole(&self) -> bool {
        self.keeps_callers || !self.whole[0].is_empty()
    }

    pub fn add(&mut self, StackRecord { head, words }: &StackRecord, attributor: &mut Attributor) {
        let (key, time_ns) = (&head.key, head.time_ns);
        let copy = StackCopy { top: &head.top, words, time_ns, is_after_call: false };
        let max_frames = if key.stack == 0 { MAX_SHORT_FRAMES } else { MAX_WHOLE_FRAMES };
        let is_for_script: bool = key.stack != 0 && !self.keeps_callers;
        if is_for_script && self.credit.left().is_none() {
            return;
        }
        let (space, started) = (attributor.spaces.at(key.pid, time_ns), Instant::now());
        let unwound = self.unwinder.unwind(&copy, max_frames, space, &mut attributor.catalog);
        if is_for_script {
            self.credit.charge(started.elapsed());
        }
        if key.stack != 0 {
            self.cut += u64::from(unwound.is_cut && self.keeps_callers);
            let frames = unwound.frames.iter().map(|&Code { ip, inside, is_jit, .. }| StackFrame {
                ip,
                inside,
                is_jit,
            });
            self.whole[0].insert((key.cpu, key.stack), frames.collect());
            return;
        }
        // A JIT's frame pointer may hold anything.
        let above = unwound.frames.iter().take_while(|code| !code.is_jit).skip(1);
        let (callers, sole): (Vec<VirtAddr>, _) = (above.map(|code| code.ip).collect(), sole_caller(key));
        if key.callee_ip != 0
            || callers.len() <= usize::from(sole.is_some())
            || !callers.starts_with(sole.as_slice())
        {
            return;
        }
        let (pid, tid, ip) = (key.pid, key.tid, Some(VirtAddr(key.ip)));
        let context = Context { time_ns, pid, tid, ip, virt: None, callers: sole.as_slice() };
        let (thread, site, _) = attributor.attribute(context);
        let (_, deeper, _) = attributor.attribute(Context { callers: &callers, ..context });
        let (virt, weight) = (VirtAddr(key.virt), head.weight);
        self.samples.push(StackSample { thread, site, virt, deeper, weight });
    }

    fn whole_of(&self, key: &Key) -> Option<&[StackFrame]> {
        self.whole.iter().find_map(|stacks| stacks.get(&(key.cpu, key.stack))).map(Vec::as_slice)
    }

    /// The user frames of the count's sample, innermost first. Empty if it has no stack.
    pub fn frames(&self, count: &Count) -> &[StackFrame] {
        self.whole_of(&count.key).unwrap_or_default()
    }

    /// The return addresses above the count's access, with `-g`.
    pub fn callers(&mut self, count: &Count) -> Option<Vec<VirtAddr>> {
        let (key, sole) = (&count.key, sole_caller(&count.key));
        if key.stack == 0 || !self.keeps_callers {
            return None;
        }
        self.dropped += if self.whole_of(key).is_none() { count.samples.into() } else { 0 };
        // In user mode, the first frame is the interrupted instruction. Where the access was the call, the interrupt
        // was one frame further in.
        let inner: usize = usize::from(!is_kernel(key.ip)) + usize::from(key.callee_ip != 0);
        let above: Vec<VirtAddr> = self.frames(count).iter().skip(inner).map(|code| code.ip).collect();
        Some([sole.as_slice(), above.strip_prefix(sole.as_slice()).unwrap_or(&above)].concat())
    }

    pub fn note_drain(&mut self) {
        self.whole = [FxHashMap::default(), std::mem::take(&mut self.whole[0])];
    }

    /// For the end of the run.
    pub fn warnings(&self) -> Vec<Warning> {
        let dropped = format!(
            "{} samples have no stack, since the ring buffer filled; lower the rate, or raise --ring-size",
            self.dropped
        );
        let cut = format!(
            "{} stacks lack their outer frames; -g reads 16 KiB and {MAX_WHOLE_FRAMES} frames at most",
            self.cut
        );
        Warning::those_that_apply(&[
            (self.dropped > 0, "stacks-dropped", &dropped),
            (self.cut > 0, "stacks-cut", &cut),
        ])
    }
}
