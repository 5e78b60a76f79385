//! What a worker joins with, and whose work it may run.

use std::fs::File;

use anyhow::{bail, ensure};
use hearth_common::access::Principal;
use hearth_common::access::credential::{Authority, Keys};
use hearth_common::access::secret::{Secret, SecretError};
use hearth_common::home::Home;

/// Those of its login or, with none, of the secret.
pub(super) fn keys(home: &Home, secret: impl FnOnce(&Home) -> Result<Secret, SecretError>) -> anyhow::Result<Keys> {
    let Some(login) = home.login()? else { return Ok(keys_of(&secret(home)?)) };
    if let Some(principal) = login.keys.principal().filter(|principal| !principal.is_worker()) {
        bail!(
            "{} is the login of {principal}, who may not register as a worker: an administrator can print one that may, \
             with `hearth user add NAME --role worker`",
            home.login_file().display()
        );
    }
    Ok(login.keys)
}

pub(super) fn keys_of(secret: &Secret) -> Keys {
    Authority::new(secret).own_keys(Principal::worker_with_secret())
}

pub(super) fn is_root() -> bool {
    rustix::process::getuid().is_root() && rustix::process::geteuid().is_root()
}

/// Every user's tasks could read all that the account can, and the secret would make them administrators.
pub(super) fn check_shared_account(home: &Home) -> anyhow::Result<()> {
    ensure!(!is_root(), "--shared-account would run every user's work as root: without it, each has their own account");
    ensure!(
        File::open(home.secret_file()).is_err(),
        "--shared-account would let every user's tasks read the secret in {}: run the worker under an account that \
         cannot read it, with a login from `hearth user add NAME --role worker`",
        home.secret_file().display()
    );
    ensure!(
        home.login_file().exists(),
        "--shared-account takes a login in place of the secret: give `hearth login` one from `hearth user add NAME \
         --role worker`"
    );
    Ok(())
}
