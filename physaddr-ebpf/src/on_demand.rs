//! The programs that user space runs itself: for calibration, for reading code, and for `translate`.

use aya_log_ebpf::debug;
use physaddr_common::abi::MAILBOX_WORDS;
use physaddr_common::skip::Skip;

use crate::config::arch;
use crate::helpers::{copy_from_kernel, current_task, loop_body, on_demand, repeat, word};
use crate::maps::{control, mailbox};
use crate::targets::ids_of;
use crate::translate::{space_of, translate_foreign};

on_demand! {
    /// Copies kernel memory (address, bytes) into the mailbox. Returns 0 if it could.
    fn peek(context) -> u32 {
        let Some(mailbox) = mailbox() else { return 1 };
        mailbox.task = current_task();
        u32::from(!copy_from_kernel(&mut mailbox.words, context.arg(1), context.arg(0)))
    }
}

on_demand! {
    /// Translates the mailbox's addresses through the top table in its argument.
    fn walk_from(context) -> u32 {
        let Some(mailbox) = mailbox() else { return 1 };
        let root: u64 = context.arg(0);
        repeat(mailbox.addresses as u16, translate_address, root);
        debug!(&context, "walked {:x} from {:x}: answer {:x}", mailbox.words[0], root, mailbox.words[1]);
        0
    }
}

/// A task iterator, for a process that may be asleep. Translates the mailbox's addresses in its pid.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn walk_task(context: &[u64; 2]) -> i32 {
    translate_in(context[1]);
    0
}

#[inline(always)]
fn translate_in(task: u64) -> Option<()> {
    // Passing through memory makes the verifier's typed pointer a plain number.
    let task = word(&raw const task as u64);
    let mailbox = mailbox()?;
    if task == 0 || mailbox.task != 0 || u64::from(ids_of(control()?, task)?.pid) != mailbox.pid {
        return None;
    }
    let root = space_of(task).root;
    if root != 0 {
        repeat(mailbox.addresses as u16, translate_address, root);
        // The tables were the task's throughout only if it still has them.
        mailbox.task = if space_of(task).root == root { task } else { 0 };
    }
    Some(())
}

loop_body! {
    fn translate_address(index, root) {
        let Some(mailbox) = mailbox() else { return 1 };
        let at = index as usize % (MAILBOX_WORDS / 2) * 2;
        let virt = arch().untag(mailbox.words[at], u64::MAX);
        // Nothing stops another process's tables from being freed meanwhile, so two walks must agree.
        mailbox.words[at + 1] = translate_foreign(root, virt).0;
        let again = translate_foreign(root, virt).0;
        if again != mailbox.words[at + 1] {
            mailbox.words[at + 1] = Skip::Unreadable as u64;
        }
        0
    }
}
