//! The id of a submission, which is also the right to ask its status and to kill it: spark-submit and Airflow send no
//! token for those. It is the application's id and a proof made from the secret, in the digits that Airflow looks for.
//! So nothing is stored, and every master knows it.

use hearth_common::access::secret::Secret;
use hearth_common::model::ids::AppId;

const PURPOSE: &str = "hearth 2027 spark submission";

/// `app-20270102-093000-4b50d2` gives `driver-20270102-093000-04935890-PROOF`.
pub(super) fn of(app: &AppId, secret: &Secret) -> Option<String> {
    let (time, serial) = app.as_str().strip_prefix("app-")?.rsplit_once('-')?;
    let sealed = secret.seal(PURPOSE, app.as_str());
    let proof = u128::from_str_radix(sealed.rsplit_once('.')?.1.get(..32)?, 16).ok()?;
    Some(format!("driver-{time}-{:08}-{proof}", u32::from_str_radix(serial, 16).ok()?))
}

pub(super) fn application(id: &str, secret: &Secret) -> Option<AppId> {
    let (time, serial) = id.strip_prefix("driver-")?.rsplit_once('-')?.0.rsplit_once('-')?;
    let app = format!("app-{time}-{:06x}", serial.parse::<u32>().ok()?).parse().ok()?;
    // Hashes compare in constant time.
    (blake3::hash(of(&app, secret)?.as_bytes()) == blake3::hash(id.as_bytes())).then_some(app)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_digits_and_holds_only_whole_and_in_its_own_cluster() {
        let (app, secret) = ("app-20270102-093000-0b50d2".parse().unwrap(), Secret::generate());
        let id = of(&app, &secret).unwrap();
        assert!(id["driver-".len()..].chars().all(|it| it.is_ascii_digit() || it == '-'), "{id}");
        assert_eq!(application(&id, &secret), Some(app));
        assert_eq!(application(&id, &Secret::generate()), None);
        for other in [&id[..id.len() - 1], &id.replace("093000", "093001"), "driver-", ""] {
            assert_eq!(application(other, &secret), None, "{other}");
        }
    }
}
