fn main() -> std::process::ExitCode {
    kubebale::run(std::env::args_os())
}
