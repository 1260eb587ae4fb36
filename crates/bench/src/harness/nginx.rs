//! A private nginx on loopback, which uses nothing of the system's own service.
//!
//! It compresses `/NAME` for clients that accept gzip, and expands `NAME.gz` at `/gunzip/NAME` for
//! those that do not.

use super::{Launcher, process};
use anyhow::{Result, bail};
use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

pub const ACCEPT_GZIP: &str = "Accept-Encoding: gzip";

/// The files of a server. When root starts it, its workers run as `nobody`.
pub struct Site {
    directory: TempDir,
    pub daemon: bool,
    pub workers: usize,
    /// More directives for the `http` block.
    pub directives: &'static str,
}

impl Site {
    pub fn new() -> Result<Self> {
        let site = Self { directory: super::scratch()?, daemon: false, workers: 1, directives: "" };
        fs::create_dir(site.path("html"))?;
        fs::set_permissions(site.path("html"), Permissions::from_mode(0o755))?;
        Ok(site)
    }

    pub fn publish(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path("html").join(name);
        fs::write(&path, content)?;
        Ok(fs::set_permissions(path, Permissions::from_mode(0o644))?)
    }

    pub fn start(&self, launcher: &Launcher) -> Result<Nginx<'_>> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        fs::write(self.path("nginx.conf"), self.configuration(address))?;
        let errors = File::options().create(true).append(true).open(self.path("error.log"))?;
        let mut command = launcher.command(super::find_program("nginx")?);
        command.arg("-p").arg(self.directory.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors).spawn()?;

        let mut nginx = Nginx { site: self, child, address, master: None };
        // nginx writes its pid once it holds the port, so the port is not someone else's.
        nginx.master =
            Some(process::wait_for("nginx to start", || match nginx.child.try_wait()? {
                Some(status) if !status.success() => {
                    bail!("nginx failed ({status}):\n{}", self.errors())
                }
                _ => Ok(self.recorded_pid()),
            })?);
        nginx.workers()?;
        Ok(nginx)
    }

    /// The error log and standard error.
    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("error.log")).unwrap_or_default()).into_owned()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn recorded_pid(&self) -> Option<u32> {
        fs::read_to_string(self.path("nginx.pid")).ok()?.trim().parse().ok()
    }

    fn configuration(&self, address: SocketAddr) -> String {
        let Self { workers, directives, .. } = self;
        let daemon = if self.daemon { "on" } else { "off" };
        format!(
            "daemon {daemon};
            worker_processes {workers};
            pid nginx.pid;
            error_log error.log;
            events {{ worker_connections 1000; }}
            http {{
                access_log off;
                client_body_temp_path temp;
                fastcgi_temp_path temp;
                proxy_temp_path temp;
                scgi_temp_path temp;
                uwsgi_temp_path temp;
                keepalive_requests 100000000;
                gzip on;
                gzip_types text/plain;
                {directives}
                server {{
                    listen {address};
                    location /gunzip/ {{ alias html/; gzip_static always; gunzip on; }}
                }}
            }}"
        )
    }
}

/// A running server. Dropping it stops it.
pub struct Nginx<'a> {
    site: &'a Site,
    child: Child,
    pub address: SocketAddr,
    master: Option<u32>,
}

impl Nginx<'_> {
    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    /// The body as it was sent. A failed or cut-off response is an error.
    pub fn get(&self, path: &str, headers: &[&str]) -> Result<Vec<u8>> {
        let mut curl = Command::new(super::find_program("curl")?);
        curl.args(["--disable", "--noproxy", "*", "--fail", "--no-progress-meter", "-m", "60"]);
        curl.args(headers.iter().flat_map(|header| ["--header", header]));
        super::output(curl.arg(self.url(path)))
    }

    /// The workers' pids, once there are as many as configured.
    pub fn workers(&self) -> Result<Vec<u32>> {
        self.workers_other_than(&[])
    }

    /// Returns when new workers have replaced the old.
    pub fn reload(&self) -> Result<()> {
        let old = self.workers()?;
        process::signal(self.master()?, libc::SIGHUP)?;
        self.workers_other_than(&old).map(drop)
    }

    /// Has the master execute its binary again, as a package update does, and retires the old one.
    pub fn upgrade(&mut self) -> Result<()> {
        let old = self.master()?;
        process::signal(old, libc::SIGUSR2)?;
        let new = || Ok(self.site.recorded_pid().filter(|pid| *pid != old));
        self.master = Some(process::wait_for("the new master", new)?);
        end(old)?;
        self.workers().map(drop)
    }

    /// Returns when every process has exited.
    pub fn stop(mut self) -> Result<()> {
        self.shut_down()
    }

    fn master(&self) -> Result<u32> {
        match self.master {
            Some(pid) if process::is_running(pid) => Ok(pid),
            _ => bail!("nginx's master is gone:\n{}", self.site.errors()),
        }
    }

    fn workers_other_than(&self, old: &[u32]) -> Result<Vec<u32>> {
        process::wait_for("nginx's workers", || {
            let workers = process::children(self.master()?)?;
            let are_new = workers.iter().all(|pid| !old.contains(pid));
            Ok((are_new && workers.len() == self.site.workers).then_some(workers))
        })
    }

    fn shut_down(&mut self) -> Result<()> {
        let ended = self.master().and_then(end);
        self.master = None;
        self.child.kill()?;
        self.child.wait()?;
        ended
    }
}

impl Drop for Nginx<'_> {
    fn drop(&mut self) {
        // Either `stop` has reported the outcome, or another error is already on its way.
        let _ = self.shut_down();
    }
}

/// A master exits only after its workers.
fn end(master: u32) -> Result<()> {
    process::signal(master, libc::SIGTERM)?;
    process::wait_for("nginx to exit", || Ok((!process::is_running(master)).then_some(())))
}
