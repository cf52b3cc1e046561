//! Ports on loopback.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Mutex;
use std::time::Duration;

/// A port that stays free for a program that is yet to start, or is restarting.
///
/// It lies below the range that the kernel hands out, and a lock file keeps other test processes off it.
pub fn free_port() -> u16 {
    static LOCKS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    for port in 21_000..32_000 {
        let Ok(lock) = File::create(std::env::temp_dir().join(format!("ebbtide-test-port-{port}"))) else { continue };
        if lock.try_lock().is_ok() && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            LOCKS.lock().unwrap().push(lock);
            return port;
        }
    }
    panic!("no port is free");
}

/// The status and body of a GET, or `None` if nothing answers.
pub async fn scrape(port: u16, path: &str) -> Option<(u16, String)> {
    let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
    let response = client.get(format!("http://127.0.0.1:{port}{path}")).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}
