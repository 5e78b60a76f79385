//! Credentials: records of a public key and its principal, signed with the cluster's key.
//!
//! TLS proves that a peer holds a key, and its first frame is the credential that says whose that key is.

use std::fmt;
use std::sync::Arc;

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use super::login::Login;
use super::secret::Secret;
use super::{Ownership, Principal};
use crate::model::ids::{AppId, random_bytes};

/// Several times that of a user in the most groups.
pub const MAX_CREDENTIAL_BYTES: usize = 16 << 10;

/// Ed25519
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "hex")] pub [u8; 32]);

/// The seed of an Ed25519 key. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrivateKey(#[serde(with = "hex")] pub(crate) [u8; 32]);

impl PrivateKey {
    pub fn generate() -> Self {
        Self(random_bytes())
    }

    pub fn public(&self) -> PublicKey {
        public_half(&self.pair())
    }

    fn pair(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&self.0).expect("any 32 bytes are a seed")
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKey")
    }
}

fn public_half(pair: &Ed25519KeyPair) -> PublicKey {
    PublicKey(pair.public_key().as_ref().try_into().expect("an Ed25519 key has 32 bytes"))
}

#[derive(Serialize, Deserialize)]
struct Claims {
    key: PublicKey,
    principal: Principal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    /// JSON, so that a login outlives changes of the wire. It cannot be mistaken for what TLS signs with the same key,
    /// which starts with spaces.
    claims: String,
    /// Empty for the cluster's key itself, whose holder could sign anything. That saves one person the signatures.
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

impl Credential {
    /// Who the holder of `key` is, if the credential is of this cluster and for that key. A stranger's claims are never
    /// parsed.
    pub fn verify(&self, key: &PublicKey, cluster: &PublicKey) -> Option<Principal> {
        if key != cluster {
            UnparsedPublicKey::new(&ED25519, cluster.0).verify(self.claims.as_bytes(), &self.signature).ok()?;
        }
        let claims: Claims = serde_json::from_str(&self.claims).ok()?;
        (claims.key == *key).then_some(claims.principal)
    }

    /// The key that it is for, by its own word.
    pub(crate) fn claimed_key(&self) -> Option<PublicKey> {
        serde_json::from_str(&self.claims).ok().map(|claims: Claims| claims.key)
    }

    /// Good only for a holder of the cluster's key.
    pub(crate) fn unsigned(key: PublicKey, principal: Principal) -> Self {
        let claims = serde_json::to_string(&Claims { key, principal }).expect("claims have no map");
        Self { claims, signature: Vec::new() }
    }
}

/// All that it takes to speak as one principal, and to know the cluster's daemons.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    pub private: PrivateKey,
    pub credential: Credential,
    pub cluster: PublicKey,
}

impl Keys {
    /// `None` if they do not fit together.
    pub fn principal(&self) -> Option<Principal> {
        self.credential.verify(&self.private.public(), &self.cluster)
    }
}

/// An application, as a worker needs to know it in order to run it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub ownership: Ownership,
    /// The application's own. It names no master, since the worker knows best how to reach that.
    pub login: Login,
}

/// The cluster's key. All that it does follows from the secret alone, so a decider may hold it.
#[derive(Clone, Debug)]
pub struct Authority {
    secret: Secret,
    private: PrivateKey,
    pair: Arc<Ed25519KeyPair>,
}

impl Authority {
    pub fn new(secret: &Secret) -> Self {
        let private = PrivateKey(secret.derive("hearth 2026 transport key"));
        Self { secret: secret.clone(), pair: private.pair().into(), private }
    }

    pub fn public_key(&self) -> PublicKey {
        public_half(&self.pair)
    }

    /// For a process that holds the secret. They include the cluster's key, so they must not leave it.
    pub fn own_keys(&self, principal: Principal) -> Keys {
        let cluster = self.public_key();
        Keys { private: self.private.clone(), credential: Credential::unsigned(cluster, principal), cluster }
    }

    pub fn issue(&self, key: PublicKey, principal: Principal) -> Credential {
        let Credential { claims, .. } = Credential::unsigned(key, principal);
        Credential { signature: self.pair.sign(claims.as_bytes()).as_ref().to_vec(), claims }
    }

    /// `web` is the address of the master's page.
    pub fn tenant(&self, ownership: Ownership, web: Option<String>) -> Tenant {
        let (app, owner) = (ownership.app.clone(), ownership.owner.clone());
        let private = PrivateKey(self.secret.derive_for("hearth 2027 application key", app.as_str()).into());
        let token = self.secret.seal(APPLICATION_TOKEN, app.as_str());
        let credential = self.issue(private.public(), Principal::Application { app, owner });
        let keys = Keys { private, credential, cluster: self.public_key() };
        Tenant { ownership, login: Login { masters: Vec::new(), web, token, keys } }
    }

    /// The application whose HTTP token this is.
    pub fn application_of(&self, token: &str) -> Option<AppId> {
        self.secret.unseal(APPLICATION_TOKEN, token)?.parse().ok()
    }
}

const APPLICATION_TOKEN: &str = "hearth 2027 application token";
