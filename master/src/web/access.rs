//! Who is asking: a program with a token, or a browser that has logged in with one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use actix_web::body::MessageBody;
use actix_web::cookie::{Cookie, SameSite, time};
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::{StatusCode, header};
use actix_web::middleware::Next;
use actix_web::web::{Data, Query};
use actix_web::{FromRequest, HttpMessage, HttpRequest, HttpResponse};
use futures_util::future::{Ready, ready};
use hearth_common::access::Principal;
use hearth_common::access::secret::Secret;
use hearth_common::model::ids::RequestId;
use hearth_common::model::user::{Name, Serial};
use hearth_common::protocol::{Bearer, RefusalKind, call};
use serde::Deserialize;

use super::context::{Caller, WebContext};
use super::error::{HttpError, HttpResult};
use crate::decider::WRONG_TOKEN;

const LOGIN_DAYS: i64 = 30;
const COOKIE: &str = "hearth 2027 cookie";
/// What a cookie names in place of a login's serial.
const HOLDER_OF_SECRET: &str = "secret";
/// With the secret's token, the name to act under. Its holder may take any, as on the wire.
const USER_HEADER: &str = "hearth-user";
const IDEMPOTENCY_HEADER: &str = "idempotency-key";
const MAX_KEY_BYTES: usize = 64;
pub(super) const NO_TOKEN: &str =
    "send `Authorization: Bearer` with the contents of $HEARTH_HOME/token, or open the link that `hearth ui` prints";

/// A browser sends a host's cookies to all its ports, so any server on the master's machine may come to see this
/// one. That is why it is not the token, and why it cannot start commands.
pub(super) struct Gate {
    secret: Secret,
    /// The login name of the master's own account, under which the secret's token acts unless it gives another.
    own_name: Name,
    /// Differs between clusters, so that two on one host do not log each other out.
    cookie_name: String,
    https: bool,
    /// The logins that the leader has vouched for. While there is none, they still read this master's own metrics.
    vouched: Mutex<HashMap<Bearer, Principal>>,
}

impl Gate {
    pub(super) fn new(secret: Secret, https: bool) -> Self {
        let tag = blake3::Hash::from(blake3::derive_key("hearth 2026 cookie name", secret.token().as_bytes()));
        Self {
            cookie_name: format!("hearth_{}", &tag.to_hex()[..8]),
            own_name: Name::of_caller(),
            secret,
            https,
            vouched: Mutex::default(),
        }
    }

    async fn admit(&self, request: &HttpRequest, context: &Arc<WebContext>) -> HttpResult<Principal> {
        let principal = match (token_of(request), self.cookie_of(request)) {
            (Some(token), _) => self.identify_token(token, text_header(request, USER_HEADER), context).await?,
            (None, Some(HOLDER_OF_SECRET)) => Principal::holder_of_secret(self.own_name.clone()),
            (None, Some(serial)) => {
                self.identify(Bearer::Login(Serial(serial.parse().map_err(|_| wrong_token())?)), context).await?
            }
            (None, None) if request.headers().contains_key(header::AUTHORIZATION) => return Err(wrong_token()),
            (None, None) => return Err(unauthorized(NO_TOKEN)),
        };
        check_origin(request)?;

        Ok(principal)
    }

    /// For a request whose token may be in its body instead, and which has no cookie.
    pub(super) async fn admit_with_token(
        &self,
        request: &HttpRequest,
        in_body: Option<&str>,
        context: &Arc<WebContext>,
    ) -> HttpResult<Option<Principal>> {
        match token_of(request).or(in_body) {
            Some(token) => {
                self.identify_token(token.trim(), text_header(request, USER_HEADER), context).await.map(Some)
            }
            None => Ok(None),
        }
    }

    async fn identify_token(
        &self,
        token: &str,
        name: Option<&str>,
        context: &Arc<WebContext>,
    ) -> HttpResult<Principal> {
        if !self.secret.is_token(token) {
            return self.identify(Bearer::Token(token.to_owned()), context).await;
        }
        let name = name.map(str::parse).transpose();
        let name = name.map_err(|error| HttpError::invalid(format!("the header Hearth-User is {error}")))?;
        Ok(Principal::holder_of_secret(name.unwrap_or_else(|| self.own_name.clone())))
    }

    /// A login that is revoked is as good as none.
    async fn identify(&self, bearer: Bearer, context: &Arc<WebContext>) -> HttpResult<Principal> {
        let identified = Caller::new(context.clone(), Principal::Master).call(call::identify(bearer.clone())).await;
        let mut vouched = self.vouched.lock().expect("a panic ends the process");
        match identified {
            Ok(principal @ Principal::User(_)) => Ok(vouched.entry(bearer).or_insert(principal).clone()),
            Ok(principal) => Ok(principal),
            Err(refusal) if refusal.kind == RefusalKind::Unavailable => {
                vouched.get(&bearer).cloned().ok_or(refusal.into())
            }
            Err(refusal) => {
                vouched.remove(&bearer);
                Err(if refusal.kind == RefusalKind::NotFound { unauthorized(&refusal.message) } else { refusal.into() })
            }
        }
    }

    /// Whom it names. Reads the header itself, since the framework drops all cookies if another server's is malformed.
    fn cookie_of<'a>(&self, request: &'a HttpRequest) -> Option<&'a str> {
        let pairs =
            request.headers().get_all(header::COOKIE).flat_map(|all| all.as_bytes().split(|&byte| byte == b';'));
        pairs
            .filter_map(|pair| pair.trim_ascii().strip_prefix(self.cookie_name.as_bytes())?.strip_prefix(b"="))
            .find_map(|value| self.secret.unseal(COOKIE, str::from_utf8(value).ok()?))
    }
}

/// The same key names another change on another path.
fn request_id(request: &HttpRequest) -> HttpResult<Option<RequestId>> {
    let Some(key) = request.headers().get(IDEMPOTENCY_HEADER) else { return Ok(None) };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    let key = key.ok_or_else(|| {
        HttpError::invalid(format!("Idempotency-Key takes 1 to {MAX_KEY_BYTES} printable characters"))
    })?;
    let hash = blake3::hash(format!("{} {key}", request.uri()).as_bytes());
    Ok(hash.as_bytes().first_chunk().copied().map(RequestId))
}

fn token_of(request: &HttpRequest) -> Option<&str> {
    let (scheme, token) = text_header(request, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Browsers say where a request comes from. One that says nothing is believed only with a token.
fn check_origin(request: &HttpRequest) -> HttpResult<()> {
    let from_here = match (text_header(request, "sec-fetch-site"), text_header(request, "origin")) {
        _ if request.method().is_safe() => true,
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, host)| Some(host) == text_header(request, "host"))
        }
        (None, None) => token_of(request).is_some(),
    };
    let refusal = "a cross-site request was refused: use the master's own page, or the token without an Origin";
    from_here.then_some(()).ok_or_else(|| HttpError::new(StatusCode::FORBIDDEN, refusal))
}

fn unauthorized(message: &str) -> HttpError {
    HttpError::new(StatusCode::UNAUTHORIZED, message)
}

fn wrong_token() -> HttpError {
    unauthorized(WRONG_TOKEN)
}

fn text_header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

/// Lets only those through who may look, and leaves each handler its [`Caller`].
pub(super) async fn guard(
    gate: Data<Gate>,
    context: Data<WebContext>,
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let admitted = gate.admit(request.request(), &context).await;
    Ok(match admitted.and_then(|principal| Ok((principal, request_id(request.request())?))) {
        Ok((principal, id)) => {
            request.extensions_mut().insert(Caller::new(context.into_inner(), principal).repeatable_as(id));
            next.call(request).await?.map_into_left_body()
        }
        Err(error) => request.error_response(error).map_into_right_body(),
    })
}

impl FromRequest for Caller {
    type Error = HttpError;
    type Future = Ready<HttpResult<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(request.extensions().get().cloned().ok_or_else(|| unauthorized(NO_TOKEN)))
    }
}

/// As a handler's argument, it refuses a browser that has only the cookie. The guard has checked any token.
pub(super) struct TokenHolder;

impl FromRequest for TokenHolder {
    type Error = HttpError;
    type Future = Ready<HttpResult<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let refusal = "the page's cookie cannot start commands: send `Authorization: Bearer` with the token";
        ready(token_of(request).map(|_| Self).ok_or_else(|| HttpError::new(StatusCode::FORBIDDEN, refusal)))
    }
}

#[derive(Deserialize)]
pub(super) struct Login {
    token: Option<String>,
    /// The page that the visitor had asked for.
    next: Option<String>,
}

impl Login {
    /// Only a path of this server. A browser takes `//host` and `/\host` for another, and drops tabs first.
    fn destination(&self) -> &str {
        let is_local = |next: &&str| {
            next.starts_with('/') && !next[1..].starts_with(['/', '\\']) && next.bytes().all(|it| it.is_ascii_graphic())
        };
        self.next.as_deref().filter(is_local).unwrap_or("/")
    }
}

/// Where the sender of a request that was refused goes once they have logged in.
pub(super) fn destination(request: &HttpRequest) -> String {
    if request.path() != "/login" {
        return request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
    }
    Query::<Login>::from_query(request.query_string()).map_or("/".to_owned(), |login| login.destination().to_owned())
}

/// Trades the token for the cookie, and leaves the address bar without it.
pub(super) async fn login(
    gate: Data<Gate>,
    context: Data<WebContext>,
    login: Query<Login>,
) -> HttpResult<HttpResponse> {
    let token = login.token.as_deref().ok_or_else(|| unauthorized(NO_TOKEN))?;
    let Principal::User(user) = gate.identify_token(token.trim(), None, &context).await? else {
        return Err(unauthorized("a task's token does not open the page: run `hearth ui` outside the task"));
    };
    let subject = user.membership.as_ref().map_or(HOLDER_OF_SECRET.to_owned(), |it| it.serial.0.to_string());
    let cookie = Cookie::build(&gate.cookie_name, gate.secret.seal(COOKIE, &subject))
        .path("/")
        .http_only(true)
        .secure(gate.https)
        .same_site(SameSite::Lax)
        .max_age(time::Duration::days(LOGIN_DAYS));
    Ok(HttpResponse::SeeOther().cookie(cookie.finish()).insert_header((header::LOCATION, login.destination())).finish())
}
