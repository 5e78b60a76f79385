//! `HEARTH_HOME`: the secret or a login, the config file, and where daemons keep their things by default.

pub mod config;
pub mod discovery;
pub mod known_masters;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

use self::discovery::Announcement;
use self::known_masters::{KnownMasters, LastSeen};
use crate::access::Principal;
use crate::access::credential::{Authority, Keys};
use crate::access::login::{Login, MAX_LOGIN_BYTES};
use crate::access::secret::{Secret, SecretError, replace_private_file};
use crate::model::user::Name;
use crate::text::read_document;
use crate::transport::address::{Address, MASTER_PORT};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// `$HEARTH_HOME`, or `~/.hearth`.
    pub fn from_env() -> io::Result<Self> {
        let named = env::var_os("HEARTH_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = named.or_else(|| Some(env::home_dir()?.join(".hearth")));
        Self::at(path.ok_or_else(|| io::Error::other("there is no home folder: set HEARTH_HOME"))?)
    }

    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        path::absolute(path).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config_file(&self) -> PathBuf {
        self.0.join("hearth.toml")
    }

    pub fn secret_file(&self) -> PathBuf {
        self.0.join("secret")
    }

    pub fn login_file(&self) -> PathBuf {
        self.0.join("login")
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("token")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.0.join("state")
    }

    pub fn work_dir(&self) -> PathBuf {
        self.0.join("work")
    }

    /// Pid files, and the addresses of the running daemons.
    pub fn run_dir(&self) -> PathBuf {
        self.0.join("run")
    }

    /// One folder for each embedded run.
    pub fn embedded_dir(&self) -> PathBuf {
        self.0.join("embedded")
    }

    pub fn secret(&self) -> Result<Secret, SecretError> {
        Secret::load(&self.secret_file())
    }

    /// A login counts before the secret, which is then that of embedded runs. It does not count while a master runs from
    /// here, since that is the cluster which commands find.
    pub fn login(&self) -> Result<Option<Login>, SecretError> {
        let login = match read_document(&self.login_file(), MAX_LOGIN_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Ok(_) if Announcement::current(self).is_some() => return Ok(None),
            text => text.and_then(|text| Login::parse(&text).map_err(io::Error::other)),
        };
        login.map(|(login, _)| Some(login)).map_err(|error| SecretError::Io(self.login_file(), error))
    }

    /// The address of the master that runs from here, or else those of the login, or else that of a master which ran
    /// from here and has fellows.
    pub fn master(&self) -> Result<Option<String>, SecretError> {
        if let Some(running) = Announcement::current(self) {
            return Ok(Some(running.master));
        }
        if let Some(login) = self.login()?.filter(|login| !login.masters.is_empty()) {
            return Ok(Some(login.masters.join(",")));
        }
        let has_fellows = |master: &String| {
            let Ok(own) = Address::parse(master, MASTER_PORT) else { return false };
            let known = KnownMasters::of(self).recall(std::slice::from_ref(&own));
            known
                .is_some_and(|known| known.last_seen != LastSeen::Replaced && known.masters.iter().any(|it| *it != own))
        };
        Ok(Announcement::last(self).map(|last| last.master).filter(has_fellows))
    }

    /// Replaces any earlier login, and the token.
    pub fn save_login(&self, login: &Login) -> Result<(), SecretError> {
        create_private_dir(&self.0).map_err(|error| SecretError::Io(self.0.clone(), error))?;
        replace_private_file(&self.login_file(), &login.to_text())?;
        replace_private_file(&self.token_file(), &login.token)
    }

    /// Those of the login, or else of the secret.
    pub fn keys(&self) -> Result<Keys, SecretError> {
        self.login()?.map_or_else(|| self.keys_of_secret(), |login| Ok(login.keys))
    }

    /// Whoever holds the secret is an administrator, under their login name.
    pub fn keys_of_secret(&self) -> Result<Keys, SecretError> {
        Ok(Authority::new(&self.secret()?).own_keys(Principal::holder_of_secret(Name::of_caller())))
    }

    pub fn token(&self) -> Result<String, SecretError> {
        self.login()?.map_or_else(|| Ok(self.secret()?.token()), |login| Ok(login.token))
    }

    /// Writes the file `token` where only the secret was copied here. Programs that speak HTTP read that file.
    pub fn provide_token(&self) -> Result<(), SecretError> {
        if self.token_file().exists() { Ok(()) } else { replace_private_file(&self.token_file(), &self.token()?) }
    }

    /// Creates the folder and the secret where they are missing.
    pub fn provide_secret(&self) -> Result<Secret, SecretError> {
        create_private_dir(&self.0).map_err(|error| SecretError::Io(self.0.clone(), error))?;
        Secret::load_or_create(&self.secret_file())
    }

    /// For a daemon: provides the secret, and the token that goes with it.
    pub fn initialize(&self) -> Result<Secret, SecretError> {
        let secret = self.provide_secret()?;
        if !self.login_file().exists() {
            secret.save_token(&self.token_file())?;
        }
        Ok(secret)
    }
}

/// Creates a folder, and any missing parents, for its owner alone: stores and logs can hold users' secrets.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
