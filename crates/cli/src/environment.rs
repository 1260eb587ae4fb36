//! The environment that a protected program starts with.

use bulkhead_abi::session::Variable;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// `inherited` with `variables` set in it, as `NAME=value` strings.
pub fn with_variables(inherited: &[(OsString, OsString)], variables: &[Variable]) -> Vec<Vec<u8>> {
    let others = (inherited.iter())
        .filter(|(name, _)| variables.iter().all(|variable| name != variable.name))
        .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
    let ours = variables.iter().map(|variable| {
        let users = (inherited.iter())
            .filter(|(name, _)| variable.is_list_item && name == variable.name)
            .flat_map(|(_, list)| list.as_bytes().split(|&byte| byte == b':'));
        [variable.name.as_bytes(), &merge(&variable.value, users)].join(&b'=')
    });
    others.chain(ours).collect()
}

/// Puts `item` first. Of two values for one tunable the loader takes the later, so the user's own
/// stays only if it is larger.
fn merge<'a>(item: &'a [u8], users: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let is_superseded = |user: &[u8]| match (tunable(item), tunable(user)) {
        (Some((name, ours)), Some((same, theirs))) if name == same => theirs <= ours,
        _ => user.is_empty() || user == item,
    };
    let items: Vec<_> =
        [item].into_iter().chain(users.filter(|user| !is_superseded(user))).collect();
    items.join(&b':')
}

/// A tunable's name, and its value if that is a number in C's notation.
fn tunable(item: &[u8]) -> Option<(&str, Option<u64>)> {
    let (name, value) = str::from_utf8(item).ok()?.split_once('=')?;
    let (digits, radix) = match value.strip_prefix("0x").or(value.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (value, if value.starts_with('0') { 8 } else { 10 }),
    };
    name.starts_with("glibc.").then(|| (name, u64::from_str_radix(digits, radix).ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(inherited: &[(&str, &str)], name: &'static str, value: &str, list: bool) -> Vec<String> {
        let inherited: Vec<_> = inherited.iter().map(|(a, b)| (a.into(), b.into())).collect();
        let variable = Variable { name, value: value.into(), is_list_item: list };
        let strings = with_variables(&inherited, &[variable]).into_iter();
        strings.map(|string| String::from_utf8(string).unwrap()).collect()
    }

    #[test]
    fn a_list_item_goes_first_and_the_users_items_stay() {
        let inherited = [("LD_PRELOAD", "a.so b.so:/ours"), ("A", "1"), ("LD_PRELOAD", "c.so")];
        let expected = ["A=1", "LD_PRELOAD=/ours:a.so b.so:c.so"];
        assert_eq!(set(&inherited, "LD_PRELOAD", "/ours", true), expected);
        assert_eq!(set(&[("LD_AUDIT", "")], "LD_AUDIT", "/ours", true), ["LD_AUDIT=/ours"]);
    }

    #[test]
    fn a_plain_variable_is_replaced_wherever_it_appears() {
        assert_eq!(set(&[("S", "old"), ("S", "older")], "S", "new", false), ["S=new"]);
    }

    #[test]
    fn only_a_larger_tunable_is_kept() {
        for (users, kept) in [
            ("glibc.tls=512:glibc.other=1", ":glibc.other=1"),
            ("glibc.tls=65536", ":glibc.tls=65536"),
            ("glibc.tls=0x8000", ":glibc.tls=0x8000"),
            ("glibc.tls=020000", ""),
            ("glibc.tls=lots", ""),
        ] {
            let merged = set(&[("T", users)], "T", "glibc.tls=16384", true);
            assert_eq!(merged, [format!("T=glibc.tls=16384{kept}")]);
        }
    }
}
