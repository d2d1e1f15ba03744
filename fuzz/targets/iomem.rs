#![no_main]

physaddr_fuzz::target!(iomem);
