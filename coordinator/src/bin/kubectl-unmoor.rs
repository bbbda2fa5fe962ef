use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    unmoor_coordinator::kubectl::run(std::env::args_os().collect()).await
}
