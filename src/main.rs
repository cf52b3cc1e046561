fn main() -> std::process::ExitCode {
    ebbtide::main()
}
