fn main() -> std::process::ExitCode {
    ebbtide_sim::main()
}
