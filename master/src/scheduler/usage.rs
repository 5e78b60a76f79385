//! What each user has used lately: core-seconds that fade with a half-life.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::time::Duration;

use hearth_common::model::user::Name;
use hearth_common::time::Timestamp;
use slab::Slab;

use super::keys::UserKey;

/// A user with no applications is forgotten once less than this many core-seconds are left.
const NEGLIGIBLE: f64 = 1e-3;
/// Two uses that differ by less than about one part in this many are equal.
const RESOLUTION: f64 = 1e6;

/// A use, in a form that fading does not change. So two that were read at different times still compare rightly, and
/// an idle user's place in line needs no update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RecentUse(u64);

impl RecentUse {
    pub(super) const NONE: Self = Self(0);
}

#[derive(Debug)]
pub(super) struct Usage {
    half_life_seconds: f64,
    meters: Slab<Meter>,
    by_name: BTreeMap<Name, UserKey>,
    /// The users whose cores have changed since [`Self::settle`]. Some may be gone.
    changed: Vec<UserKey>,
}

#[derive(Debug)]
struct Meter {
    name: Name,
    apps: u32,
    cores: u128,
    /// What has been held since `read_at`. A release carries no time, so `cores` counts only from the next pass.
    metered_cores: u128,
    core_seconds: f64,
    read_at: Timestamp,
}

impl Meter {
    fn core_seconds_at(&self, now: Timestamp, half_life_seconds: f64) -> f64 {
        if half_life_seconds == 0.0 {
            return 0.0;
        }
        let mean_life = half_life_seconds / LN_2;
        let faded = -(-now.since(self.read_at).as_secs_f64() / mean_life).exp_m1();
        self.core_seconds * (1.0 - faded) + self.metered_cores as f64 * mean_life * faded
    }

    fn advance(&mut self, now: Timestamp, half_life_seconds: f64) {
        if now > self.read_at {
            (self.core_seconds, self.read_at) = (self.core_seconds_at(now, half_life_seconds), now);
        }
    }
}

impl Usage {
    pub(super) fn new(half_life: Duration) -> Self {
        let (meters, by_name, changed) = Default::default();
        Self { half_life_seconds: half_life.as_secs_f64(), meters, by_name, changed }
    }

    /// The key holds until the user's last application is [removed](Self::remove_app).
    pub(super) fn add_app(&mut self, name: &Name) -> UserKey {
        let user = self.find_or_enter(name);
        self.meters[user].apps += 1;
        user
    }

    pub(super) fn remove_app(&mut self, user: UserKey) {
        self.meters[user].apps = self.meters[user].apps.strict_sub(1);
    }

    pub(super) fn add_cores(&mut self, user: UserKey, cores: u128) {
        self.set_cores(user, self.meters[user].cores + cores);
    }

    pub(super) fn remove_cores(&mut self, user: UserKey, cores: u128) {
        self.set_cores(user, self.meters[user].cores.strict_sub(cores));
    }

    /// Dates the changes of cores since the last call.
    pub(super) fn settle(&mut self, now: Timestamp) {
        for user in self.changed.drain(..) {
            if let Some(meter) = self.meters.get_mut(user.position()) {
                meter.advance(now, self.half_life_seconds);
                meter.metered_cores = meter.cores;
            }
        }
    }

    pub(super) fn add_past(&mut self, name: &Name, core_seconds: f64, age: Duration, now: Timestamp) {
        let left = core_seconds * (-age.as_secs_f64() / self.half_life_seconds).exp2();
        if left.is_finite() && left > 0.0 {
            let user = self.find_or_enter(name);
            self.meters[user].advance(now, self.half_life_seconds);
            self.meters[user].core_seconds += left;
        }
    }

    pub(super) fn recent(&self, user: UserKey, now: Timestamp) -> RecentUse {
        let core_seconds = self.meters[user].core_seconds_at(now, self.half_life_seconds);
        if core_seconds < NEGLIGIBLE {
            return RecentUse::NONE;
        }
        let half_lives = now.since(Timestamp::default()).as_secs_f64() / self.half_life_seconds;
        RecentUse((((core_seconds / NEGLIGIBLE).log2() + half_lives) * RESOLUTION) as u64)
    }

    pub(super) fn name(&self, user: UserKey) -> &Name {
        &self.meters[user].name
    }

    pub(super) fn forget_idle_users(&mut self, now: Timestamp) {
        let half_life = self.half_life_seconds;
        self.meters.retain(|_, meter| meter.apps > 0 || meter.core_seconds_at(now, half_life) >= NEGLIGIBLE);
        self.by_name.retain(|_, user| self.meters.contains(user.position()));
    }

    /// `held` has the cores of each application.
    pub(super) fn check_invariants(&self, held: impl Iterator<Item = (UserKey, u128)>) {
        let mut sums: BTreeMap<usize, (u32, u128)> = BTreeMap::new();
        for (user, cores) in held {
            let sum = sums.entry(user.position()).or_default();
            *sum = (sum.0 + 1, sum.1 + cores);
        }
        for (position, meter) in &self.meters {
            assert_eq!((meter.apps, meter.cores), sums.remove(&position).unwrap_or_default(), "{}", meter.name);
        }
        assert!(sums.is_empty() && self.by_name.len() == self.meters.len());
    }

    fn find_or_enter(&mut self, name: &Name) -> UserKey {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            let read_at = Timestamp::default();
            let meter = Meter { name: name.clone(), apps: 0, cores: 0, metered_cores: 0, core_seconds: 0.0, read_at };
            UserKey::new(self.meters.insert(meter))
        })
    }

    fn set_cores(&mut self, user: UserKey, cores: u128) {
        let meter = &mut self.meters[user];
        if meter.cores == meter.metered_cores {
            self.changed.push(user);
        }
        meter.cores = cores;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[test]
    fn use_halves_in_each_half_life_and_a_steady_use_levels_off() {
        let (mut usage, start) = (Usage::new(HOUR), Timestamp::from_micros(1 << 40));
        let [past, steady] = ["past", "steady"].map(|name| usage.add_app(&name.parse().unwrap()));
        usage.add_past(&"past".parse().unwrap(), 800.0, HOUR, start);
        usage.add_cores(steady, 2);
        usage.settle(start);
        let limit = 2.0 * 3600.0 / LN_2;
        for (user, hours, expected) in
            [(past, 0, 400.0), (past, 2, 100.0), (steady, 1, limit / 2.0), (steady, 99, limit)]
        {
            let found = usage.meters[user].core_seconds_at(start + HOUR * hours, 3600.0);
            assert!((found - expected).abs() < 1e-6, "{found} after {hours} hours");
        }
        assert!(usage.recent(past, start).0.abs_diff(usage.recent(past, start + HOUR * 5).0) <= 1);
    }

    #[test]
    fn a_user_is_forgotten_once_nothing_is_left() {
        let (mut usage, start) = (Usage::new(HOUR), Timestamp::from_micros(1 << 40));
        usage.add_past(&"past".parse().unwrap(), 800.0, Duration::ZERO, start);
        for (hours, users) in [(10, 1), (30, 0)] {
            usage.forget_idle_users(start + HOUR * hours);
            assert_eq!(usage.by_name.len(), users);
        }
    }
}
