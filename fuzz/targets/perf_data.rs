#![no_main]

physaddr_fuzz::target!(perf_data);
