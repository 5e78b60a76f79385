//! Every request against every role: at the master's port, at a worker's, and over HTTP.

use std::collections::BTreeSet;
use std::time::Duration;

use hearth_common::access::credential::{Authority, Keys, PrivateKey};
use hearth_common::access::login::Login;
use hearth_common::access::{Access, Ownership, Privilege};
use hearth_common::files::split::Piece;
use hearth_common::home::Home;
use hearth_common::model::application::{ApplicationDescription, Outcome, Workload};
use hearth_common::model::ids::{AppId, AttemptId, Epoch, ExecutorId, StageId};
use hearth_common::model::task::{BlockId, BlockKind, OutputStream};
use hearth_common::model::usage::{Day, UsageFilter};
use hearth_common::model::user::{Name, User};
use hearth_common::protocol::remote::dial_through_master;
use hearth_common::protocol::{Bearer, Envelope, MastersChange, QueueOffer, *};
use hearth_common::transport::address::Address;
use hearth_common::transport::{Connection, Endpoint, Masters, TransportError};
use serde_json::{Value, json};

use super::{Member, start_shared_worker};
use crate::harness::{Cluster, Process, Sandbox};
use crate::web::http::Web;

// A task of the application acts for its owner, and a stranger's task for the stranger.
const ANYBODY: &str = "secret admin owner task queue-admin stranger strangers-task viewer worker";
const LOOKERS: &str = "secret admin owner task queue-admin stranger strangers-task viewer";
const SUBMITTERS: &str = "secret admin owner task queue-admin stranger strangers-task";
const OVERSEERS: &str = "secret admin owner task queue-admin";
const DRIVERS: &str = "secret admin owner task";
const ADMINS: &str = "secret admin";

/// A job that runs in a queue with an admin, one of the same owner that is over, and a caller of each kind.
struct Scene {
    running: AppId,
    ended: AppId,
    callers: Vec<(&'static str, Login)>,
    _worker: Process,
    cluster: Cluster,
}

impl Scene {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let queues = sandbox.write("queues.toml", "[queues.default]\nadmin = ['@ops']");
        let cluster = Cluster::start_master(sandbox, &["--queues", queues.to_str().unwrap()]);
        let worker = start_shared_worker(&cluster, 3);
        let members = [
            ("admin", &["--role", "admin"][..]),
            ("owner", &[]),
            ("queue-admin", &["--group", "ops"]),
            ("stranger", &[]),
            ("viewer", &["--role", "viewer"]),
            ("worker", &["--role", "worker"]),
            ("revoked", &["--role", "admin"]),
        ]
        .map(|(name, flags)| (name, Member::add(&cluster, &format!("test-{name}"), flags)));
        cluster.run(&["user", "revoke", "test-revoked"]).succeeds();
        let [running, ended, strangers] = [1, 1, 3].map(|member| members[member].1.detach(&[], "sleep 600"));
        cluster.run(&["kill", &ended]).succeeds();
        cluster.wait_for_executors(&running, 1);

        let home = Home::at(cluster.home()).unwrap();
        let mut callers =
            Vec::from(members.map(|(name, member)| (name, Home::at(member.home).unwrap().login().unwrap().unwrap())));
        let task_of = |app: &str, (_, owner): &(_, Login)| {
            let owner = owner.keys.principal().unwrap().user().unwrap().clone();
            let ownership = Ownership { app: app.parse().unwrap(), owner, queue: "default".to_owned() };
            Authority::new(&home.secret().unwrap()).tenant(ownership, None).login
        };
        let secret = Login { masters: Vec::new(), web: None, token: home.token().unwrap(), keys: home.keys().unwrap() };
        callers.insert(4, ("strangers-task", task_of(&strangers, &callers[3])));
        callers.insert(2, ("task", task_of(&running, &callers[1])));
        callers.insert(0, ("secret", secret));
        Self { running: running.parse().unwrap(), ended: ended.parse().unwrap(), callers, _worker: worker, cluster }
    }

    /// The callers whom `is_allowed` lets through.
    async fn who(&self, is_allowed: impl AsyncFn(&Login) -> bool) -> String {
        let mut allowed = Vec::new();
        for (name, login) in &self.callers {
            allowed.extend(is_allowed(login).await.then_some(*name));
        }
        allowed.join(" ")
    }

    fn master(&self) -> Masters {
        self.cluster.address.parse().unwrap()
    }

    async fn greet(&self, keys: &Keys, hello: &MasterHello) -> Connection {
        let mut connection = Endpoint::new(keys).dial_master(&self.master()).await.unwrap();
        connection.writer.queue(hello).unwrap();
        connection
    }
}

/// Whether anything but a refusal comes, whatever its type.
async fn is_answered(mut connection: Connection) -> bool {
    connection.writer.flush().await.unwrap();
    match connection.reader.receive::<()>().await {
        Err(TransportError::Forbidden(_)) => false,
        Ok(()) | Err(TransportError::Malformed(_)) => true,
        Err(error) => panic!("{error}"),
    }
}

/// The rules are asked after the policy, so a request that they refuse was allowed. Most here are such, and change nothing.
#[tokio::test]
async fn requests_at_the_masters_port() {
    let scene = Scene::new();
    let (target, nobody) = (|| "nowhere".to_owned(), || "nobody-at-all".parse::<Name>().unwrap());
    let description = ApplicationDescription::new("job", Workload::DetachedJob { nodes: BTreeSet::new() });
    let login = NewLogin {
        user: User::holder_of_secret(nobody()),
        key: PrivateKey::generate().public(),
        token_hash: String::new(),
    };
    let of_cluster = [
        (ClusterRequest::WhoAmI, ANYBODY),
        (ClusterRequest::Vouch(scene.running.clone()), "worker"),
        (ClusterRequest::Overview, LOOKERS),
        (ClusterRequest::Workers, LOOKERS),
        (ClusterRequest::Masters, LOOKERS),
        (ClusterRequest::Check(Privilege::Submit), SUBMITTERS),
        (ClusterRequest::Identify(Bearer::Token(String::new())), ""),
        (ClusterRequest::OfferQueues(QueueOffer { from: 0.into(), text: None, mistake: None }), ""),
        (ClusterRequest::Queues, LOOKERS),
        (ClusterRequest::Applications { filter: Default::default(), offset: 0, limit: 1 }, LOOKERS),
        (ClusterRequest::Node { target: target() }, LOOKERS),
        (
            ClusterRequest::Usage(UsageFilter { by: Default::default(), since: Day::default(), until: Day::default() }),
            LOOKERS,
        ),
        (
            ClusterRequest::DailyUsage(UsageFilter {
                by: Default::default(),
                since: Day::default(),
                until: Day::default(),
            }),
            LOOKERS,
        ),
        (ClusterRequest::Register { description: description.clone().into(), demand: Vec::new() }, SUBMITTERS),
        (ClusterRequest::RegisterJobFile { description: description.clone().into(), file: "".into() }, SUBMITTERS),
        (ClusterRequest::Drain { target: target(), within: None }, ADMINS),
        (ClusterRequest::Undrain { target: target() }, ADMINS),
        (ClusterRequest::Forget { target: target() }, ADMINS),
        (ClusterRequest::Users, ADMINS),
        (ClusterRequest::AddLogin(login), ADMINS),
        (ClusterRequest::Revoke(nobody()), ADMINS),
    ];
    let watch = |renew| ApplicationRequest::Watch { after: 0, wait: Duration::ZERO, renew };
    let of_application = [
        (ApplicationRequest::Show, LOOKERS),
        (watch(false), LOOKERS),
        (ApplicationRequest::Why, LOOKERS),
        (ApplicationRequest::Progress, OVERSEERS),
        (ApplicationRequest::Timeline, OVERSEERS),
        (ApplicationRequest::Commands, OVERSEERS),
        (ApplicationRequest::Tasks { filter: TaskFilter::default(), after: None, limit: 1 }, OVERSEERS),
        (ApplicationRequest::LocateLog(LogId::Executor(ExecutorId(0))), OVERSEERS),
        (ApplicationRequest::Description, OVERSEERS),
        (ApplicationRequest::KillExecutors { executors: vec![ExecutorId(99)], replace: true }, OVERSEERS),
        (ApplicationRequest::Scale(1), OVERSEERS),
        (ApplicationRequest::Update(Default::default()), OVERSEERS),
        (ApplicationRequest::Check(Access::Drive), DRIVERS),
        (watch(true), DRIVERS),
        (ApplicationRequest::TaskRecords { after: None }, DRIVERS),
        (ApplicationRequest::Demand { demand: None, release: Vec::new() }, DRIVERS),
        (ApplicationRequest::DriverDemand { driver: ExecutorId(0), demand: None, release: Vec::new() }, DRIVERS),
        (ApplicationRequest::Link { link: None, history_link: None }, DRIVERS),
        (ApplicationRequest::AwaitedBy(ExecutorId(0)), LOOKERS),
        (ApplicationRequest::End(Outcome::Finished), DRIVERS),
        (ApplicationRequest::Resume { description: Box::new(description), demand: Vec::new() }, DRIVERS),
        (ApplicationRequest::DeclinePlanning(Obstacle::Mistake(String::new())), DRIVERS),
    ];
    let kill = (Request::Application(scene.ended.to_string(), ApplicationRequest::End(Outcome::Killed)), OVERSEERS);
    let of_application =
        of_application.map(|(request, who)| (Request::Application(scene.running.to_string(), request), who));
    let of_cluster = of_cluster.map(|(request, who)| (Request::Cluster(request), who));
    for (request, expected) in of_cluster.into_iter().chain(of_application).chain([kill]) {
        let allowed = scene.who(async |login| {
            match scene
                .greet(&login.keys, &MasterHello::Requests)
                .await
                .call::<Result<Answer, Refusal>>(&Envelope::new(request.clone()))
                .await
            {
                Err(TransportError::Forbidden(_)) => false,
                answer => !answer.unwrap().is_err_and(|refusal| refusal.kind == RefusalKind::Forbidden),
            }
        });
        assert_eq!(allowed.await, expected, "{request:?}");
    }
}

#[tokio::test]
async fn conversations_at_the_masters_port() {
    let scene = Scene::new();
    for attachment in [Attachment::Plan, Attachment::Files, Attachment::Environment, Attachment::JobFile] {
        let hello = MasterHello::Download { app: scene.running.clone(), attachment };
        assert_eq!(scene.who(async |login| is_answered(scene.greet(&login.keys, &hello).await).await).await, DRIVERS);
    }

    let removal = MasterHello::ChangeMasters(MastersChange::Remove(0.into()));
    for (hello, expected) in [(removal, ADMINS), (MasterHello::Backup, ADMINS), (MasterHello::Fellow, "")] {
        let allowed = scene.who(async |login| is_answered(scene.greet(&login.keys, &hello).await).await);
        assert_eq!(allowed.await, expected, "{hello:?}");
    }

    let nameless = Box::new(ApplicationDescription::new("", Workload::AttachedJob));
    let register = ClientToMaster::RegisterApplication {
        submission: "new".into(),
        description: nameless,
        demand: Vec::new(),
        stages: Vec::new(),
    };
    let attach = ClientToMaster::AttachApplication { app: scene.running.clone(), epoch: Epoch(99) };
    for (introduction, expected) in [(register, SUBMITTERS), (attach, DRIVERS)] {
        let allowed = scene.who(async |login| {
            let mut connection = scene.greet(&login.keys, &MasterHello::Client { attachments: Vec::new() }).await;
            match connection.call(&introduction).await {
                Ok(MasterToClient::Refused(refusal)) => refusal.kind != RefusalKind::Forbidden,
                Err(TransportError::Forbidden(_)) => false,
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(allowed.await, expected, "{introduction:?}");
    }

    let members: Result<Answer, Refusal> = scene
        .greet(&scene.callers[0].1.keys, &MasterHello::Requests)
        .await
        .call(&Envelope::new(call::workers()))
        .await
        .unwrap();
    let mut worker =
        Box::new(Vec::<hearth_common::protocol::Member>::try_from(members.unwrap()).unwrap().remove(0).worker);
    (worker.id, worker.node) = ("another".parse().unwrap(), String::new());
    let register =
        WorkerToMaster::RegisterWorker { worker, executors: Vec::new(), drivers: Vec::new(), applications: Vec::new() };
    let allowed = scene.who(async |login| {
        let mut connection = scene.greet(&login.keys, &MasterHello::Worker).await;
        connection.writer.queue(&register).unwrap();
        is_answered(connection).await
    });
    assert_eq!(allowed.await, "worker");
}

#[tokio::test]
async fn requests_at_a_workers_port_and_through_the_masters_relay() {
    let scene = Scene::new();
    let status = scene.cluster.json(&["status"]);
    let [id, address] = ["id", "address"].map(|key| status["workers"][0][key].as_str().unwrap());
    let (app, executor) = (|| scene.running.clone(), ExecutorId(0));
    let block =
        BlockId { attempt: AttemptId { stage: StageId(9), index: 0, attempt: 0 }, executor, kind: BlockKind::Kept };
    let read_logs = |app| WorkerRequest::ReadLogs {
        app,
        logs: vec![LogId::Executor(executor)],
        stream: OutputStream::Stdout,
        follow: false,
    };
    for (request, expected) in [
        (WorkerRequest::Identify, ANYBODY),
        (WorkerRequest::ListData(DataQuery { glob: "*".into(), splitting: None }), SUBMITTERS),
        (WorkerRequest::ReadData { path: "x".into(), size: 0, piece: Piece::whole(0, None) }, SUBMITTERS),
        (WorkerRequest::Sees { files: Vec::new(), folders: Vec::new() }, SUBMITTERS),
        (read_logs(app()), OVERSEERS),
        (read_logs("of-no-known-owner".parse().unwrap()), ADMINS),
        (WorkerRequest::ReadLeft { app: app(), executor, attempt: None }, OVERSEERS),
        (WorkerRequest::Executor { app: app(), executor }, DRIVERS),
        (WorkerRequest::ReadBlock { app: app(), block, keep: true }, DRIVERS),
        (WorkerRequest::ReadShuffle { app: app(), blocks: vec![block], partition: 0 }, DRIVERS),
        (WorkerRequest::DropStages { app: app(), stages: Vec::new() }, DRIVERS),
    ] {
        for is_relayed in [false, true] {
            let allowed = scene.who(async |login| {
                let endpoint = Endpoint::new(&login.keys);
                let dialled = match is_relayed {
                    true => dial_through_master(&endpoint, &scene.master(), id.parse().unwrap()).await,
                    false => endpoint.dial_worker(&Address::parse(address, 0).unwrap()).await,
                };
                let Ok(mut connection) = dialled else { return false };
                connection.writer.queue(&request).unwrap();
                if let WorkerRequest::DropStages { .. } = request {
                    connection.writer.queue(&WorkerRequest::Identify).unwrap();
                }
                is_answered(connection).await
            });
            assert_eq!(allowed.await, expected, "{request:?}, relayed: {is_relayed}");
        }
    }
}

#[tokio::test]
async fn requests_over_http() {
    let scene = Scene::new();
    let routes = [
        ("GET /api/v1/whoami", LOOKERS),
        ("GET /api/v1/cluster", LOOKERS),
        ("GET /api/v1/masters", LOOKERS),
        ("GET /api/v1/workers", LOOKERS),
        ("GET /api/v1/queues", LOOKERS),
        ("GET /api/v1/usage", LOOKERS),
        ("POST /api/v1/nodes/{node}/drain", ADMINS),
        ("POST /api/v1/nodes/{node}/undrain", ADMINS),
        ("POST /api/v1/nodes/{node}/forget", ADMINS),
        ("GET /api/v1/applications", LOOKERS),
        ("POST /api/v1/applications", SUBMITTERS),
        ("GET /api/v1/applications/{app}", LOOKERS),
        ("GET /api/v1/applications/{app}/events", LOOKERS),
        ("GET /api/v1/applications/{app}/why", LOOKERS),
        ("GET /api/v1/applications/{app}/executors", LOOKERS),
        ("GET /api/v1/applications/{app}/progress", OVERSEERS),
        ("GET /api/v1/applications/{app}/tasks", OVERSEERS),
        ("GET /api/v1/applications/{app}/logs", OVERSEERS),
        ("POST /api/v1/applications/{app}/kill", OVERSEERS),
        ("POST /api/v1/applications/{app}/scale", OVERSEERS),
        ("POST /api/v1/applications/{app}/update", OVERSEERS),
        ("POST /api/v1/applications/{app}/executors/{executor}/kill", OVERSEERS),
        ("PUT /api/v1/applications/{app}/demand", DRIVERS),
        ("POST /api/v1/applications/{app}/hold", DRIVERS),
        ("PUT /api/v1/applications/{app}/links", DRIVERS),
        ("PUT /api/v1/applications/{app}/waiter", LOOKERS),
        ("POST /api/v1/applications/{app}/end", DRIVERS),
        ("GET /metrics", LOOKERS),
        ("GET /", LOOKERS),
        ("GET /queues", LOOKERS),
        ("GET /usage", LOOKERS),
        ("GET /masters", LOOKERS),
        ("GET /workers/{node}", LOOKERS),
        ("GET /applications", LOOKERS),
        ("GET /applications/{app}", LOOKERS),
        ("GET /applications/{app}/tasks", OVERSEERS),
        ("GET /applications/{app}/logs", OVERSEERS),
    ];
    let document = Web::of(&scene.cluster).get("/openapi.json").json();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for route in operations.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())) {
            assert!(routes.iter().any(|(listed, _)| *listed == route), "{route} is not in the table");
        }
    }
    for (route, expected) in routes {
        let body = match route.rsplit('/').next().unwrap() {
            "applications" => json!({"kind": "tasks", "job": "no job"}),
            "scale" => json!({"executors": 1}),
            "waiter" => json!({"executor": 0}),
            "end" => json!({"state": "finished"}),
            _ => json!({}),
        };
        let body = if route.starts_with("GET") { String::new() } else { Value::to_string(&body) };
        let app = if route.ends_with("{app}/kill") { &scene.ended } else { &scene.running };
        let request = route.replace("{app}", app.as_str()).replace("{node}", "nowhere").replace("{executor}", "99");
        let allowed = scene.who(async |login| {
            let web = Web { address: scene.cluster.web_address.clone(), token: login.token.clone() };
            !matches!(web.send(&request, &[&web.bearer(), "Content-Type: application/json"], &body).status, 401 | 403)
        });
        assert_eq!(allowed.await, expected, "{route}");
    }
}
