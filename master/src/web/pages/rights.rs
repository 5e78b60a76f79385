//! What the visitor may do, so that a page offers nothing that would be refused. The master is asked, and so no rule is
//! repeated here.

use std::collections::BTreeMap;

use hearth_common::access::{Access, Privilege};
use hearth_common::model::ids::AppId;
use hearth_common::protocol::call;
use hearth_common::view::ApplicationView;

use crate::web::context::Caller;

/// To one application.
pub(super) struct Rights {
    pub read: bool,
    pub steer: bool,
}

impl Rights {
    pub(super) async fn to(app: &ApplicationView, caller: &Caller) -> Self {
        let (read, steer) = tokio::join!(has(caller, &app.id, Access::Read), has(caller, &app.id, Access::Steer));
        Self { read, steer }
    }
}

pub(super) async fn may_operate(caller: &Caller) -> bool {
    caller.call(call::check_privilege(Privilege::Operate)).await.is_ok()
}

/// For each application, whether it is unfinished and the visitor may kill it.
pub(super) async fn may_kill(applications: &[&ApplicationView], caller: &Caller) -> Vec<bool> {
    // Its user and its queue decide that, so a page of applications takes few questions.
    let (mut known, mut answers) = (BTreeMap::new(), Vec::new());
    for app in applications {
        let key = (&app.user, &app.queue);
        if !app.state.is_over() && !known.contains_key(&key) {
            known.insert(key, has(caller, &app.id, Access::Steer).await);
        }
        answers.push(!app.state.is_over() && known[&key]);
    }
    answers
}

async fn has(caller: &Caller, app: &AppId, access: Access) -> bool {
    caller.call(call::check(app, access)).await.is_ok()
}
