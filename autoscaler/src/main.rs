use std::process::ExitCode;

fn main() -> ExitCode {
    gpuscale::main()
}
