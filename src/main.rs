//! The `certkeel` command.

fn main() -> std::process::ExitCode {
    certkeel::cli::main()
}
