fn main() -> std::process::ExitCode {
    tfgpu::cluster().into()
}
