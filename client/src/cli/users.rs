//! `hearth user`, `hearth login` and `hearth whoami`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use hearth_common::access::credential::{Authority, Keys, PrivateKey};
use hearth_common::access::login::{Login, MAX_LOGIN_BYTES, hash_token};
use hearth_common::home::discovery::Announcement;
use hearth_common::model::ids::random_hex;
use hearth_common::model::user::{self, FIRST_USER_UID, Name, Role};
use hearth_common::protocol::{NewLogin, call};
use hearth_common::text::{count, decode_document, printable, read_bounded, read_document};
use hearth_common::transport::address::{Address, MASTER_PORT};
use hearth_common::view::users::{CallerView, UserView};

use super::context::{Context, MasterFlag};
use super::exit::Exit;
use super::output::{self, headed_table, optional, table};
use crate::link::Link;

const TOKEN_BYTES: usize = 32;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum User {
    /// Print a new login, which its user gives to `hearth login`
    Add(Add),
    /// Show who has a login
    List(List),
    /// Refuse all of a user's logins and tokens from now on
    Revoke(Revoke),
}

impl User {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match self {
            Self::Add(add) => add.run(context).await?,
            Self::List(list) => list.run(context).await?,
            Self::Revoke(revoke) => revoke.run(context).await?,
        }
        Ok(Exit::Success)
    }
}

#[derive(clap::Args)]
#[command(after_help = "With no flags, a user who has or had a login gets the same role, groups and account again.")]
pub struct Add {
    name: Name,
    /// A group that queues can name, as @G. May be repeated
    #[arg(long = "group", value_name = "G", value_delimiter = ',')]
    groups: Vec<Name>,
    /// user, admin, viewer or worker [default: user]
    #[arg(long)]
    role: Option<Role>,
    /// The Unix account of their work, on workers that are root [default: NAME]
    #[arg(long, value_name = "UNIX_NAME")]
    account: Option<Name>,
    #[command(flatten)]
    master: MasterFlag,
}

impl Add {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let mut link = context.standing_cluster(&self.master)?;
        let known = link.call(call::users()).await?.into_iter().find(|user| user.name == self.name);
        let user = self.user(known);
        check_account(&user)?;
        let CallerView { master, web, .. } = link.call(call::who_am_i()).await?;
        let masters = link.call(call::masters()).await?;
        let masters = masters.iter().map(|it| Ok(Address::parse(&it.address, MASTER_PORT)?.url()));
        let masters = masters.collect::<anyhow::Result<_>>()?;
        let (private, token) = (PrivateKey::generate(), random_hex(TOKEN_BYTES));
        let printed = format!("printed a login of {}, with the role {}", user.name, user.role);
        let new = NewLogin { user, key: private.public(), token_hash: hash_token(&token) };
        let credential = link.call(call::add_login(new)).await?;
        output::notice(&printed);
        if Address::parse(&master, MASTER_PORT)?.is_loopback() {
            output::notice(&format!("this login names {master}, which only the master's own machine can reach"));
        }
        let keys = Keys { private, credential, cluster: link.cluster.endpoint.cluster() };
        output::print(&Login { masters, web, token, keys }.to_text())
    }

    fn user(self, known: Option<UserView>) -> user::User {
        let (role, groups, account) = match known {
            Some(known) if self.role.is_none() && self.groups.is_empty() && self.account.is_none() => {
                (known.role, known.groups, Some(known.account))
            }
            _ => (self.role.unwrap_or_default(), self.groups.into_iter().collect(), self.account),
        };
        let user = user::User { groups, ..user::User::new(self.name, role) };
        match account {
            Some(account) => user.with_account(account),
            None => user,
        }
    }
}

/// Each worker looks for itself. This says it sooner, where the machines have the same accounts.
fn check_account(user: &user::User) -> anyhow::Result<()> {
    let Some(account) = user.account().filter(|_| user.role.submits()) else { return Ok(()) };
    match account.uid() {
        Some(uid) if uid < FIRST_USER_UID => bail!(
            "no login may run as {account}, which is a system account (its uid {uid} is below {FIRST_USER_UID}): name \
             another with --account"
        ),
        Some(_) => {}
        None => output::notice(&format!("this machine has no Unix account {account}; workers that are root need it")),
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    master: MasterFlag,
}

impl List {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let users = context.standing_cluster(&self.master)?.call(call::users()).await?;
        if self.json {
            return output::print_json(&users);
        }
        if users.is_empty() {
            return output::print("no logins: `hearth user add NAME` prints one");
        }
        let row = |UserView { name, role, groups, account, logins, added, revoked }: &UserView| {
            let logins = revoked.map_or(logins.to_string(), |at| format!("revoked {}", at.format("%Y-%m-%d")));
            let account = role.submits().then_some(account);
            [
                name.to_string(),
                role.to_string(),
                optional(listed(groups)),
                optional(account),
                added.format("%Y-%m-%d"),
                logins,
            ]
        };
        output::print(&headed_table(["USER", "ROLE", "GROUPS", "ACCOUNT", "ADDED", "LOGINS"], users.iter().map(row)))
    }
}

fn listed(groups: &BTreeSet<Name>) -> Option<String> {
    (!groups.is_empty()).then(|| Vec::from_iter(groups.iter().map(Name::as_str)).join(","))
}

#[derive(clap::Args)]
pub struct Revoke {
    name: Name,
    #[command(flatten)]
    master: MasterFlag,
}

impl Revoke {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let mut link = context.standing_cluster(&self.master)?;
        // Asked first, since an administrator may be revoking themselves.
        let going_on = detached_applications(&mut link, &self.name).await?;
        link.call(call::revoke(self.name.clone())).await?;
        output::notice(&format!("the logins of {} are revoked", self.name));
        if !going_on.is_empty() {
            let applications = count(going_on.len() as u64, "detached application");
            output::notice(&format!(
                "that does not end their {applications}; this does: hearth kill {}",
                going_on.join(" ")
            ));
        }
        Ok(())
    }
}

async fn detached_applications(link: &mut Link, user: &Name) -> anyhow::Result<Vec<String>> {
    let applications = link.call(call::overview()).await?.applications.into_iter();
    let theirs = applications.filter(|app| app.user == *user && app.detached && !app.state.is_over());
    Ok(theirs.map(|app| app.id.to_string()).collect())
}

#[derive(clap::Args)]
pub struct LogIn {
    /// What `hearth user add` printed; - is standard input
    file: PathBuf,
}

impl LogIn {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (text, source) = match self.file == Path::new("-") {
            true => (read_bounded(io::stdin(), MAX_LOGIN_BYTES).and_then(decode_document), "standard input".into()),
            false => (read_document(&self.file, MAX_LOGIN_BYTES), self.file.display().to_string()),
        };
        let text = text.with_context(|| format!("cannot read {source}"))?;
        let (login, principal) = Login::parse(&text).with_context(|| format!("cannot use {source}"))?;
        let (home, shown) = (&context.home, context.home.path().display());
        let holds_secret = home.secret().is_ok_and(|secret| Authority::new(&secret).public_key() == login.keys.cluster);
        ensure!(
            !holds_secret && Announcement::current(home).is_none(),
            "{shown} holds the secret of this cluster, or of a master that runs from it: set HEARTH_HOME to another \
             folder, or delete {} if no master needs it",
            home.secret_file().display()
        );
        home.save_login(&login)?;
        output::notice(&printable(&format!(
            "{shown} now has the login of {principal}, for {}",
            login.masters.join(", ")
        )));
        Ok(Exit::Success)
    }
}

#[derive(clap::Args)]
pub struct WhoAmI {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    master: MasterFlag,
}

impl WhoAmI {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let caller = context.standing_cluster(&self.master)?.call(call::who_am_i()).await?;
        if self.json { output::print_json(&caller) } else { output::print(&describe(caller)) }?;
        Ok(Exit::Success)
    }
}

fn describe(CallerView { name, role, groups, account, application, master, .. }: CallerView) -> String {
    let facts = [
        ("user", Some(name.to_string())),
        ("role", Some(if account.is_some() { role.to_string() } else { format!("{role}, by the secret") })),
        ("groups", listed(&groups)),
        ("account", account.filter(|_| role.submits()).map(|account| account.to_string())),
        ("within", application.map(|app| app.to_string())),
        ("master", Some(master)),
    ];
    table(facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))
}
