//! The one place where errors are printed and become exit codes.

use std::io;
use std::process::ExitCode;

use ebbtide_model::UsageError;

use crate::config::ConfigError;

pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    // `ebbtide plan | head` has not failed.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    let wrong_call = error.chain().any(|cause| cause.is::<ConfigError>() || cause.is::<UsageError>());
    ExitCode::from(if wrong_call { 2 } else { 1 })
}
