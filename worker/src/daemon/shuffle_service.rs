//! `--spark-shuffle-service`: one JVM beside the executors, which serves what Spark's have left in `{app_dir}`.
//!
//! It ends when its standard input closes. That happens however this program ends, also in a restart in place, after
//! which the next program starts another. It stores what executors have registered, so that one goes on where it left off.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, anyhow};
use hearth_common::spark;
use rustix::process::WaitOptions;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::options::WorkerOptions;
use crate::system::process::table::to_pid;

/// With the port as its value. The plugin requires it of the workers of an application that uses the service.
pub(super) const LABEL: &str = "spark-shuffle-service";
const MAIN_CLASS: &str = "hearth.spark.ShuffleServer";
/// The default of Spark's own daemons.
const HEAP: &str = "-Xmx1g";
const PID_FILE: &str = ".shuffle-service.pid";
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct ShuffleService {
    java: PathBuf,
    class_path: String,
    host: String,
    port: u16,
    running: Option<Child>,
}

impl ShuffleService {
    /// Checks what it will need, and starts nothing.
    pub(super) fn new(options: &WorkerOptions) -> anyhow::Result<Option<Self>> {
        if !options.spark_shuffle_service {
            return Ok(None);
        }
        let jars = env::var_os("SPARK_HOME").map(|home| Path::new(&home).join("jars")).filter(|jars| jars.is_dir());
        let jars = jars.context("--spark-shuffle-service needs Spark: point SPARK_HOME at an installation")?;
        let plugin =
            spark::plugin_jar().map_err(|problem| anyhow!("--spark-shuffle-service needs the plugin: {problem}"))?;
        Ok(Some(Self {
            java: env::var_os("JAVA_HOME").map_or_else(|| "java".into(), |home| Path::new(&home).join("bin/java")),
            class_path: format!("{}:{}/*", plugin.display(), jars.display()),
            host: options.host.clone(),
            port: options.spark_shuffle_port,
            running: None,
        }))
    }

    /// Returns once it serves. `folder` is the one in which each application has its own.
    pub(super) async fn start(&mut self, folder: &Path) -> anyhow::Result<()> {
        let mut command = Command::new(&self.java);
        command.args([HEAP, "-cp", &self.class_path, MAIN_CLASS, &self.host, &self.port.to_string()]).arg(folder);
        // A Ctrl-C at the worker's terminal starts a drain, through which the service must last.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}: set JAVA_HOME", self.java.display()))?;
        fs::write(folder.join(PID_FILE), child.id().unwrap_or_default().to_string())?;
        let mut lines = BufReader::new(child.stdout.take().ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?).lines();
        while let Some(line) = lines.next_line().await? {
            if line == "ready" {
                log::info!("Spark's shuffle service listens on port {}", self.port);
                self.running = Some(child);
                return Ok(());
            }
        }
        Err(anyhow!(
            "Spark's shuffle service did not start, and says why above; if port {} is taken, choose another with \
             --spark-shuffle-port",
            self.port
        ))
    }

    /// Starts it again whenever it ends. If it has not been started, that of this process's last program is ending.
    pub(super) async fn supervise(mut self, folder: &Path) {
        if self.running.is_none() {
            reap_predecessor(folder).await;
        }
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(mut child) = self.running.take() {
                // Waiting would close it.
                let _lifeline = child.stdin.take();
                if let Ok(status) = child.wait().await {
                    log::warn!("Spark's shuffle service ended ({status}), and starts again");
                }
                pause = FIRST_PAUSE;
            }
            if let Err(error) = self.start(folder).await {
                log::error!("{error:#}");
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
    }
}

/// It is still a child of this process, and holds the port until it is gone.
async fn reap_predecessor(folder: &Path) {
    let pid = fs::read_to_string(folder.join(PID_FILE)).ok().and_then(|text| to_pid(text.parse().ok()?));
    while pid.is_some() && matches!(rustix::process::waitpid(pid, WaitOptions::NOHANG), Ok(None)) {
        tokio::time::sleep(FIRST_PAUSE / 10).await;
    }
}
