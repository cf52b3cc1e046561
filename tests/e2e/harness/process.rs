//! A child process that is killed when dropped, and shows its log when the test fails.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::wait_for;

const SHOWN_LINES: usize = 60;

pub struct Process {
    name: String,
    child: Child,
    logs: TempDir,
    shown_lines: usize,
    taboo: Option<&'static str>,
    /// Where it listens, if the harness chose that.
    pub port: u16,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its standard output, if it succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.success()).unwrap()
    }
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let logs = TempDir::new().unwrap();
        let log = |stream| File::create(logs.path().join(stream)).unwrap();
        let child = command.stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr")).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name: name.to_owned(), child, logs, shown_lines: SHOWN_LINES, taboo: None, port: 0 }
    }

    /// Runs a command to its end.
    pub async fn run(command: &mut Command) -> Finished {
        Self::spawn("the command", command).wait().await
    }

    /// Shows only the end of its log on failure.
    pub fn terse(mut self) -> Self {
        self.shown_lines = 5;
        self
    }

    /// Fails the test if its log has this text when it is dropped.
    pub fn never_saying(mut self, text: &'static str) -> Self {
        self.taboo = Some(text);
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(stream)).unwrap_or_default()).into_owned()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a signal, such as `TERM`, `KILL`, `STOP` or `CONT`.
    pub fn signal(&mut self, signal: &str) {
        assert!(self.is_running(), "{} has already exited", self.name);
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &self.id().to_string()]).status();
        assert!(sent.unwrap().success(), "cannot send {signal} to {}", self.name);
    }

    pub async fn wait(&mut self) -> Finished {
        let status = wait_for(&format!("{} exits", self.name), async || self.child.try_wait().unwrap()).await;
        Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM and waits.
    pub async fn stop(&mut self) -> Finished {
        self.signal("TERM");
        self.wait().await
    }

    /// Waits until it has written this on either stream. It fails at once if the process exits first.
    pub async fn wait_for_output(&mut self, text: &str) {
        wait_for(&format!("{} writes {text:?}", self.name), async || {
            let was_running = self.is_running();
            let found = self.stdout().contains(text) || self.stderr().contains(text);
            assert!(found || was_running, "{} exited before it wrote {text:?}", self.name);
            found.then_some(())
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.stdout() + &self.stderr();
            let lines: Vec<_> = output.lines().collect();
            let last = &lines[lines.len().saturating_sub(self.shown_lines)..];
            eprintln!("---- the last output of {} ----\n{}", self.name, last.join("\n"));
        } else if let Some(taboo) = self.taboo {
            assert_eq!(self.stderr().lines().find(|line| line.contains(taboo)), None, "in the log of {}", self.name);
        }
    }
}
