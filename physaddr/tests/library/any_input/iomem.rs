//! An input is the text of `/proc/iomem`.

use physaddr::machine::iomem;

pub fn seeds() -> Vec<Vec<u8>> {
    let listing = "00000000-00000fff : Reserved\n00001000-7fffffff : System RAM\n  01000000-01ffffff : Kernel code\n\
                   100000000-1ffffffff : CXL Window 0\n  100000000-17fffffff : dax0.0\n    100000000-17fffffff : System RAM (kmem)\n\
                   200000000-2ffffffff : Persistent Memory\nfec00000-fec003ff : IOAPIC 0\n";
    vec![listing.into()]
}

pub fn check(input: &[u8]) {
    super::assert_ordered(&iomem::parse(&String::from_utf8_lossy(input)));
}
