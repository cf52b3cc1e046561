#[derive(clap::Args)]
pub struct PauseArgs {}
#[derive(clap::Args)]
pub struct ResumeArgs {}

pub async fn pause(_args: PauseArgs) -> anyhow::Result<()> {
    anyhow::bail!("PLACEHOLDER")
}
pub async fn resume(_args: ResumeArgs) -> anyhow::Result<()> {
    anyhow::bail!("PLACEHOLDER")
}
