//! `ebbtide mcp`.

use super::operating::SessionArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Also offer the tools that provision, drain and destroy workers
    #[arg(long)]
    allow_changes: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    crate::mcp::serve(args.session.open().await?, args.allow_changes).await
}
