//! How a runtime names code and data from the memory of a running process.

use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use crate::model::address::VirtAddr;
use crate::model::data_name::DataName;
use crate::model::layout::{Layout, LayoutId};
use crate::sys::credit::Credit;

pub struct LiveNames {
    /// The file name of the library that a process must have loaded.
    pub library: &'static str,
    /// Gives `None` if the runtime has not started yet, or is of an unknown version.
    pub attach: fn(&dyn Process) -> Option<Box<dyn LiveNamer>>,
}

/// One process's namer. It is asked once for each window, after that window's samples.
pub trait LiveNamer {
    /// One for each data address, which comes with the time of its first sample.
    fn name_data(
        &mut self,
        process: &dyn Process,
        sampled: &[(VirtAddr, u64)],
        credit: &mut Credit,
    ) -> Vec<Option<DataName>>;

    /// A layout that those names refer to.
    fn layout(&self, id: LayoutId) -> Option<&Arc<Layout>>;

    /// One for each address in compiled code.
    fn name_code(
        &mut self,
        process: &dyn Process,
        sampled: &[VirtAddr],
        credit: &mut Credit,
    ) -> Vec<Option<Arc<str>>>;
}

/// A process that has loaded a runtime's library. All addresses are the process's own.
pub trait Process {
    fn is_alive(&self) -> bool;

    /// Its memory as it is now. Each page is read once, and kept.
    fn memory(&self) -> Box<dyn Memory + '_>;

    /// The addresses of the library's symbols, if it has them all.
    fn symbols(&self, names: &[&str]) -> Option<Vec<u64>>;

    /// C strings from the library's file, which has also those that the process never touched. A missing one is empty.
    fn strings(&self, addresses: Vec<u64>) -> Vec<String>;
}

/// Reads fail where a page is not present, and fault nothing in.
pub trait Memory {
    fn fill(&self, address: u64, into: &mut [u8]) -> Option<()>;
}

impl dyn Memory + '_ {
    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        self.fill(address, value.as_mut_bytes()).map(|()| value)
    }

    /// Never null.
    pub fn pointer(&self, object: u64, offset: u64) -> Option<u64> {
        self.read(object.wrapping_add(offset)).filter(|pointer| *pointer != 0)
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        const MAX_BYTES: u64 = 128;
        let letters = (0..MAX_BYTES).map(|at| self.read::<u8>(address.wrapping_add(at)));
        String::from_utf8(letters.take_while(|letter| *letter != Some(0)).collect::<Option<_>>()?).ok()
    }
}
