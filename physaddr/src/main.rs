fn main() -> std::process::ExitCode {
    std::process::ExitCode::from(physaddr::cli::run() as u8)
}
