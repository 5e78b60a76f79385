//! Binding, HTTPS, and the top of the route table.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;

use actix_web::dev::ServerHandle;
use actix_web::middleware::from_fn;
use actix_web::web::{self, Data};
use actix_web::{App, HttpServer};
use anyhow::{Context, bail, ensure};
use hearth_common::access::Principal;
use hearth_common::text::read_bounded;
use hearth_common::transport::address::Address;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::task::JoinHandle;

use super::access::{self, Gate};
use super::context::{Caller, WebContext};
use super::options::WebOptions;
use super::usage::UsageHistory;
use super::{api, body_deadline, metrics, pages, responses, spark};
use crate::file_budget::FileBudget;

/// Further connections wait their turn, as do those beyond the server's share of the open files.
const MAX_CONNECTIONS: usize = 2_048;
/// How many job files are planned at once.
const SUBMITTING_THREADS: usize = 4;
const MAX_PEM_BYTES: u64 = 1 << 20;

pub(crate) struct RunningWeb {
    url: String,
    /// Its own, and that of Spark's REST submission.
    servers: Vec<ServerHandle>,
    sampler: JoinHandle<()>,
}

impl RunningWeb {
    /// `http://host:port`, or `https`.
    pub(crate) fn url(&self) -> String {
        self.url.clone()
    }

    /// Cuts long polls and followed logs short, which their readers take like any lost connection.
    pub(crate) async fn stop(self) {
        self.sampler.abort();
        for server in self.servers {
            server.stop(false).await;
        }
    }
}

pub(crate) async fn start(options: &WebOptions, context: WebContext) -> anyhow::Result<RunningWeb> {
    let tls = match (&options.webui_cert, &options.webui_key) {
        (Some(certificate), Some(key)) => Some(tls_config(certificate, key)?),
        (None, None) => None,
        _ => bail!("HTTPS needs both --webui-cert and --webui-key"),
    };
    let (listener, address) = bind(options, &context)?;
    let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
    if tls.is_none() && !listener.local_addr()?.ip().is_loopback() {
        log::warn!(
            "{url} serves plain HTTP beyond loopback, where the token can be overheard: \
             give --webui-cert and --webui-key, or --webui-host 127.0.0.1"
        );
    }

    let gate = Data::new(Gate::new(context.secret.clone(), tls.is_some()));
    let (context, usage) = (Data::new(context), Data::new(UsageHistory::default()));
    let sampling =
        UsageHistory::sample(usage.clone().into_inner(), Caller::new(context.clone().into_inner(), Principal::Master));
    let spark_server = spark::start(options, context.clone(), gate.clone())?;
    let (body_limit, body_timeout) = (options.webui_body_limit, options.webui_body_timeout);
    let server = HttpServer::new(move || {
        let guarded = web::scope("")
            .wrap(from_fn(access::guard))
            .service(web::scope("/api/v1").configure(api::routes))
            .service(web::resource("/metrics").get(metrics::serve))
            .configure(pages::routes);
        App::new()
            .app_data(context.clone())
            .app_data(gate.clone())
            .app_data(usage.clone())
            .configure(|config| responses::configure_extractors(config, body_limit))
            .wrap(from_fn(responses::explain_errors))
            .wrap(from_fn(move |request, next| body_deadline::enforce(body_timeout, request, next)))
            .wrap(responses::protective_headers())
            .service(web::resource("/healthz").get(async || "ok\n").head(async || ""))
            .service(web::resource("/login").get(access::login))
            .service(guarded)
    })
    .workers(1)
    .worker_max_blocking_threads(SUBMITTING_THREADS)
    .max_connections(MAX_CONNECTIONS.min(FileBudget::of_this_process().for_http()))
    .tcp_nodelay(true)
    // Otherwise a followed log would stay open after its reader has left, until the next line.
    .h1_allow_half_closed(false)
    .disable_signals();
    let server = match tls {
        Some(tls) => server.listen_rustls_0_23(listener, tls)?.run(),
        None => server.listen(listener)?.run(),
    };
    let mut servers = Vec::new();
    for server in [server].into_iter().chain(spark_server) {
        servers.push(server.handle());
        actix_rt::spawn(async {
            if let Err(error) = server.await {
                log::error!("the web server stopped: {error}");
            }
        });
    }
    Ok(RunningWeb { url, servers, sampler: actix_rt::spawn(sampling) })
}

/// The listener, and where others reach it.
fn bind(options: &WebOptions, context: &WebContext) -> anyhow::Result<(TcpListener, Address)> {
    let (host, port) = (options.webui_host.as_ref().unwrap_or(&context.host), options.webui_port);
    let listener = TcpListener::bind((host.trim_matches(['[', ']']), port)).with_context(|| {
        format!("cannot serve the web page on {host} port {port} (--webui-port picks another, and 0 a free one)")
    })?;
    let bound = listener.local_addr()?;
    let address = match options.webui_host {
        Some(_) => Address::advertised(None, bound)?,
        None => Address { host: context.master.host.clone(), port: bound.port() },
    };
    Ok((listener, address))
}

fn tls_config(certificate: &Path, key: &Path) -> anyhow::Result<ServerConfig> {
    let read = |path: &Path| {
        let pem = File::open(path).and_then(|file| read_bounded(file, MAX_PEM_BYTES));
        pem.with_context(|| format!("cannot read {}", path.display()))
    };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&read(certificate)?)
        .collect::<Result<_, _>>()
        .with_context(|| format!("{} is not PEM", certificate.display()))?;
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM", certificate.display());
    let private_key = PrivateKeyDer::from_pem_slice(&read(key)?)
        .with_context(|| format!("{} holds no unencrypted private key in PEM", key.display()))?;
    #[expect(deprecated, reason = "the transport's provider, for the same reason: it builds with a C compiler alone")]
    let provider = rustls::crypto::ring::default_provider();
    ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private_key)
        .with_context(|| format!("cannot use {} with the key in {}", certificate.display(), key.display()))
}
