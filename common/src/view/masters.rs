//! The masters of a cluster.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::problems::ProblemKind;
use crate::model::ids::MasterId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MasterView {
    pub id: MasterId,
    /// `host:port`
    pub address: String,
    pub role: MasterRole,
    /// The address of its page and its API.
    pub url: Option<String>,
    /// Whether it counts towards a majority. One that is still joining does not.
    pub votes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MasterRole {
    Leader,
    Follower,
    /// It has joined, and is catching up.
    Learner,
    Unreachable,
}

/// How near some masters are to losing their majority.
pub struct Quorum<'a> {
    voters: usize,
    missing: Vec<&'a str>,
}

impl<'a> Quorum<'a> {
    pub fn of(masters: &'a [MasterView]) -> Self {
        let voters = || masters.iter().filter(|master| master.votes);
        let missing = voters().filter(|master| master.role == MasterRole::Unreachable);
        Self { voters: voters().count(), missing: missing.map(|master| master.address.as_str()).collect() }
    }

    /// How many more masters may be lost. Negative once too many are.
    pub fn to_spare(&self) -> isize {
        (self.voters - self.missing.len()).cast_signed() - self.majority().cast_signed()
    }

    /// What an operator should know. One who runs a single master has chosen that, and is told nothing.
    pub fn warning(&self) -> Option<String> {
        let (voters, majority) = (self.voters, self.majority());
        let verb = if self.missing.len() == 1 { "is" } else { "are" };
        let missing =
            format!("{} of {voters} masters {verb} missing ({})", self.missing.len(), self.missing.join(", "));
        match (self.to_spare(), self.missing.is_empty()) {
            (..0, false) => Some(format!(
                "{missing}, and nothing is granted or accepted until {majority} answer. Running work goes on. Start \
                 them again or, if they are gone for good, see `hearth master --recover`"
            )),
            (0, false) => Some(format!("{missing}: the loss of one more would stop the cluster")),
            (0, true) if voters > 1 => Some(format!(
                "the loss of either of the {voters} masters would stop the cluster: add a third with `hearth master --join`"
            )),
            (_, false) => Some(missing),
            (_, true) => None,
        }
    }

    /// What the warning is about, if there is one.
    pub(super) fn problem_kind(&self) -> ProblemKind {
        match (self.to_spare(), self.missing.is_empty()) {
            (_, true) => ProblemKind::TwoMasters,
            (..0, false) => ProblemKind::NoLeader,
            (_, false) => ProblemKind::MasterMissing,
        }
    }

    fn majority(&self) -> usize {
        self.voters / 2 + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::problems::Problem;

    /// One letter a master: `v` votes, `l` learns, and a capital is unreachable.
    fn masters(letters: &str) -> Vec<MasterView> {
        let master = |(number, letter): (u64, char)| MasterView {
            id: number.into(),
            address: format!("m{number}:1"),
            role: if letter.is_uppercase() { MasterRole::Unreachable } else { MasterRole::Follower },
            url: None,
            votes: letter.eq_ignore_ascii_case(&'v'),
        };
        (0..).zip(letters.chars()).map(master).collect()
    }

    #[test]
    fn the_warning_comes_when_the_next_loss_would_be_one_too_many() {
        let cases = [
            ("v", 0, None),
            ("vL", 0, None),
            ("vv", 0, Some("the loss of either of the 2 masters would stop the cluster")),
            ("vvv", 1, None),
            ("vvV", 0, Some("1 of 3 masters is missing (m2:1): the loss of one more would stop the cluster")),
            ("vVV", -1, Some("2 of 3 masters are missing (m1:1, m2:1), and nothing is granted or accepted until 2")),
            ("vvvvV", 1, Some("1 of 5 masters is missing (m4:1)")),
        ];
        for (letters, to_spare, start) in cases {
            let masters = masters(letters);
            let (quorum, length) = (Quorum::of(&masters), start.map_or(0, str::len));
            assert_eq!(quorum.to_spare(), to_spare, "{letters}");
            assert_eq!(quorum.warning().as_deref().map(|warning| &warning[..length]), start, "{letters}");
        }
    }

    #[test]
    fn each_warning_is_a_problem_of_its_kind() {
        use ProblemKind::{MasterMissing, NoLeader, TwoMasters};
        let cases = [
            ("v", None),
            ("vvv", None),
            ("vv", Some(TwoMasters)),
            ("vvV", Some(MasterMissing)),
            ("vVV", Some(NoLeader)),
        ];
        for (letters, kind) in cases {
            assert_eq!(Problem::of_masters(&masters(letters)).map(|problem| problem.kind), kind, "{letters}");
            assert_eq!(Problem::no_leader(&masters(letters)).kind, NoLeader, "{letters}");
        }
    }
}
