//! `hearth spark-submit`. In client mode it becomes spark-submit. In cluster mode a worker runs that.

mod arguments;
mod following;
mod installation;
mod shipping;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};

use anyhow::{Context as _, anyhow, bail};
use hearth_common::model::application::ApplicationState;
use hearth_common::model::ids::random_hex;
use hearth_common::protocol::call;
use hearth_common::spark::{self, Driver, Properties};
use hearth_common::view::ApplicationView;

use self::arguments::Arguments;
use super::context::Context;
use super::exit::Exit;
use super::output;
use crate::finding::{Master, no_master};
use crate::job::{self, Layer, Shipment};
use crate::link::Link;
use crate::run::{self, Start, Work};

const AFTER_HELP: &str = "\
It fills in --master and the plugin's jar, and honours --queue, --num-executors, --deploy-mode cluster and --supervise. \
For another cluster than the usual one, give --master hearth://HOST:PORT.

Examples:
  hearth spark-submit --queue etl report.py
  hearth spark-submit --deploy-mode cluster --supervise --conf spark.hearth.wait=false --class Stream stream.jar";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct SparkSubmit {
    /// Those of Spark's own spark-submit
    #[arg(value_name = "ARGUMENT", trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl SparkSubmit {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (arguments, home) = (Arguments::parse(&self.arguments)?, installation::home());
        if arguments.wants_version {
            return Err(become_spark_submit(home.as_deref(), self.arguments));
        }
        let mut properties = arguments.properties(installation::defaults_file(home.as_deref()).as_deref())?;
        let jar = spark::plugin_jar().map_err(anyhow::Error::msg)?;
        // A site's file may still name the manager that Hearth has replaced.
        let of_file = properties
            .get("spark.master")
            .filter(|url| url.starts_with("hearth://") || url.starts_with("spark+hearth"));
        let (mut link, url) = connect(context, arguments.master.as_deref().or(of_file)).await?;
        let masters = Vec::from_iter(link.call(call::masters()).await?.into_iter().filter_map(|master| master.url));
        properties.set(spark::OTHER_MASTERS, masters.join(","));
        match properties.get("spark.submit.deployMode").unwrap_or("client") {
            "client" => {
                context.home.provide_token()?;
                Err(become_spark_submit(home.as_deref(), for_client_mode(arguments, &properties, &url, &jar)))
            }
            "cluster" => run_in_cluster(link, &arguments, properties, home.as_deref(), &jar).await,
            other => bail!("--deploy-mode is {other:?}: write client or cluster"),
        }
    }
}

/// With the master's URL for Spark.
async fn connect(context: &Context, named: Option<&str>) -> anyhow::Result<(Link, String)> {
    let usual = "leave --master out, or write hearth://HOST:PORT, with the port that workers dial";
    let spark_url = named.filter(|named| named.starts_with("spark+hearth"));
    let own = named.filter(|named| named.starts_with("hearth://"));
    if let Some(other) = named.filter(|_| spark_url.is_none() && own.is_none()) {
        bail!("--master {other} is no master of Hearth's: {usual}");
    }
    let Master::At(master) = context.find_master(own)?.ok_or_else(|| no_master(&context.home))? else {
        bail!("an embedded cluster cannot run Spark: start a master with `hearth master`");
    };
    let mut link = context.connect(master)?.link;
    link.cluster.patience = Layer::defaults(&context.config)?.settings().application.master_patience.0;
    let web = link.call(call::who_am_i()).await?.web.context("that master serves no HTTP, which Spark needs")?;
    let url = web.replacen("http://", "spark+hearth://", 1).replacen("https://", "spark+hearth+https://", 1);
    let address = |url: &str| url.rsplit("://").next().unwrap_or_default().replace("localhost", "127.0.0.1");
    match spark_url {
        Some(given) if !given.split(',').any(|one| address(one) == address(&url)) => {
            bail!("--master {given} is not this HEARTH_HOME's cluster, which is {url}: {usual}")
        }
        given => Ok((link, given.map_or(url, str::to_owned))),
    }
}

/// A later option wins over an earlier one, so Hearth's go last.
fn for_client_mode(arguments: Arguments, properties: &Properties, url: &str, jar: &Path) -> Vec<OsString> {
    let mut jars = OsString::from(properties.get("spark.jars").map(|jars| format!("{jars},")).unwrap_or_default());
    jars.push(jar);
    let mut words = arguments.options;
    words.extend(["--master".into(), url.into(), "--jars".into(), jars]);
    // spark-submit hands --queue and --num-executors on only to YARN, so they go as properties.
    for key in ["spark.hearth.queue", "spark.executor.instances", spark::OTHER_MASTERS] {
        words.extend(
            properties.get(key).into_iter().flat_map(|value| ["--conf".into(), format!("{key}={value}").into()]),
        );
    }
    words.into_iter().chain(arguments.program).collect()
}

/// Returns only if that fails.
fn become_spark_submit(home: Option<&Path>, arguments: Vec<OsString>) -> anyhow::Error {
    let Some(program) = home.map(|home| home.join("bin/spark-submit")) else {
        return anyhow!("Spark was not found: set SPARK_HOME, or run: pip install pyspark");
    };
    let error = Command::new(&program).args(arguments).exec();
    anyhow!("cannot run {}: {error}; point SPARK_HOME at an installation", program.display())
}

async fn run_in_cluster(
    mut link: Link,
    arguments: &Arguments,
    mut properties: Properties,
    home: Option<&Path>,
    jar: &Path,
) -> anyhow::Result<Exit> {
    let wait = ["spark.hearth.wait", "spark.yarn.submit.waitAppCompletion"].map(|key| properties.flag(key));
    let waits = wait.into_iter().find_map(Result::transpose).unwrap_or(Ok(true)).map_err(anyhow::Error::msg)?;
    if let Some(home) = home {
        properties.0.entry("spark.home".to_owned()).or_insert_with(|| home.to_string_lossy().into_owned());
    }
    let mut shipment = Shipment::default();
    shipment.add_as(spark::JAR_NAME, jar.to_owned())?;
    let hive_site = installation::defaults_file(home).map(|file| file.with_file_name(shipping::HIVE_SITE));
    if let Some(file) = hive_site.filter(|file| file.is_file()) {
        shipping::ship_hive_site(file, &mut properties, &mut shipment)?;
    }
    let driver = driver(arguments, properties, &mut shipment)?;
    let (mut description, demand) = driver.application().map_err(anyhow::Error::msg)?;
    description.ships_files = true;
    let files = Some(job::pack(&shipment)?);
    let start = Start::New { submission: random_hex(16), description, work: Work::Service(demand), files };
    let app = run::detach(&link.cluster, start).await?;
    if !waits {
        return output::print(app.as_str()).map(|()| Exit::Success);
    }
    output::notice(&format!("submitted {app}; it goes on if this command is interrupted"));
    Ok(end_as(&following::follow(&mut link, &app).await?))
}

fn driver(arguments: &Arguments, mut properties: Properties, shipment: &mut Shipment) -> anyhow::Result<Driver> {
    let (resource, own_arguments) = arguments.program.split_first().context("nothing to run")?;
    let resource = resource.to_str().context("the program's name must be UTF-8")?;
    shipping::ship_listed(&mut properties, shipment)?;
    // Spark's word for a main class that is among its own jars.
    let shipped = if resource == "spark-internal" {
        vec![resource.to_owned()]
    } else {
        shipping::ship(resource, false, shipment)?
    };
    let [resource] = &shipped[..] else { bail!("{resource} matches several files: name one") };
    let class = arguments.main_class.iter().flat_map(|class| ["--class", class]);
    let options = arguments.others.iter().map(String::as_str).chain(class).chain([resource.as_str()]);
    let travels = |name: &str| name.starts_with("SPARK_") || ["PYSPARK_PYTHON", "LANG", "TZ"].contains(&name);
    let variables =
        env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Ok(Driver {
        name: arguments.main_class.as_deref().or(resource.rsplit('/').next()).unwrap_or_default().to_owned(),
        arguments: options.map(Into::into).chain(own_arguments.iter().cloned().map(Into::into)).collect(),
        is_python: resource.ends_with(".py"),
        properties,
        variables: variables.filter(|(name, _)| travels(name)).collect(),
    })
}

fn end_as(app: &ApplicationView) -> Exit {
    let error = app.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    output::tell(&Vec::from_iter(super::summary::ending_lines(&format!("{} {}{error}", app.id, app.state))).join("\n"));
    let status = app.driver_executors().next_back().and_then(|driver| driver.exit_code);
    if let Some(status @ 1..) = status.filter(|_| app.state == ApplicationState::Failed) {
        process::exit(status);
    }
    Exit::after(app.state)
}
