//! Builds a child's environment: the one that it was given, with the session's variables right.

use super::scratch;
use crate::strings::{Strings, value_of};
use bulkhead_abi::session::Variable;
use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::slice;

#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) name: &'a str,
    pub(super) value: &'a [u8],
    pub(super) is_list_item: bool,
}

impl<'a> From<&'a Variable> for Setting<'a> {
    fn from(variable: &'a Variable) -> Self {
        Self { name: variable.name, value: &variable.value, is_list_item: variable.is_list_item }
    }
}

impl<'a> Setting<'a> {
    /// The child's value, as items to join with colons. Ours leads, unless the user has placed it.
    pub(super) fn items(
        self,
        given: Strings<'a>,
        is_wanted: bool,
    ) -> impl Iterator<Item = &'a [u8]> {
        // The loader takes only the last LD_PRELOAD, and splits it at spaces too. It adds up
        // repeats of the other lists.
        let is_preload = self.name == "LD_PRELOAD";
        let values = given.values(self.name).filter(move |_| self.is_list_item);
        let ignored = if is_preload { values.clone().count().saturating_sub(1) } else { 0 };
        let is_separator = move |&byte: &u8| byte == b':' || is_preload && byte == b' ';
        let theirs = values.skip(ignored).flat_map(move |value| value.split(is_separator));
        let is_absent = theirs.clone().all(|item| item != self.value);
        let mut is_due = is_wanted;
        let items = is_absent.then_some(self.value).into_iter().chain(theirs);
        items.filter(move |&item| {
            !item.is_empty() && (item != self.value || std::mem::take(&mut is_due))
        })
    }

    /// The bytes of `NAME=VALUE` and its NUL, or none if there is no value.
    fn entry(self, given: Strings<'a>, is_wanted: bool) -> impl Iterator<Item = u8> {
        let mut items = self.items(given, is_wanted).enumerate().peekable();
        let end = items.peek().map(|_| 0);
        let parts = items.flat_map(move |(index, item)| match index {
            0 => [self.name.as_bytes(), b"=", item],
            _ => [&[][..], b":", item],
        });
        parts.flatten().copied().chain(end)
    }
}

/// Calls `body` with `given`, changed to hold each setting exactly once, or else not at all.
pub(super) fn with_settings(
    given: Strings,
    settings: &[Setting],
    are_wanted: bool,
    body: &mut dyn FnMut(Strings) -> Result<(), c_int>,
) -> Result<(), c_int> {
    const WORD: usize = size_of::<usize>();
    let is_unrelated = |entry: &&CStr| {
        settings.iter().all(|setting| value_of(entry.to_bytes(), setting.name).is_none())
    };
    let entries = || settings.iter().map(|setting| setting.entry(given, are_wanted));
    let slots = given.iter().count() + settings.len() + 1;
    let text_len = entries().flatten().count();

    let mut fill = |words: &mut [MaybeUninit<usize>]| {
        let (vector, text) = words.split_at_mut(slots);
        text.fill(MaybeUninit::new(0));
        // SAFETY: the words were just zeroed, and bytes need no alignment.
        let text: &mut [u8] =
            unsafe { slice::from_raw_parts_mut(text.as_mut_ptr().cast(), text.len() * WORD) };
        let written =
            text.iter_mut().zip(entries().flatten()).map(|(slot, byte)| *slot = byte).count();
        let ours =
            text[..written].split_inclusive(|&byte| byte == 0).map(|entry| entry.as_ptr() as usize);
        let theirs = given.iter().filter(is_unrelated).map(|entry| entry.as_ptr() as usize);
        let mut pointers = theirs.chain(ours).chain([0]);
        vector.iter_mut().zip(&mut pointers).for_each(|(slot, pointer)| _ = slot.write(pointer));
        // Another thread can change `environ` meanwhile, and must not push our variables out.
        if written != text_len
            || text[..written].last().is_some_and(|&byte| byte != 0)
            || pointers.next().is_some()
        {
            return Err(libc::EAGAIN);
        }
        // SAFETY: the vector now holds C strings and a null.
        body(unsafe { Strings::new(vector.as_ptr().cast()) })
    };
    scratch::with_words(slots + text_len.div_ceil(WORD), &mut fill).unwrap_or(Err(libc::E2BIG))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::strings::with_strings;

    const SETTINGS: [Setting; 3] = [
        Setting { name: "S", value: b"a:b", is_list_item: false },
        Setting { name: "LD_PRELOAD", value: b"/r.so", is_list_item: true },
        Setting { name: "LD_AUDIT", value: b"/a.so", is_list_item: true },
    ];

    fn rebuilt(given: &[&str], are_wanted: bool) -> Vec<String> {
        let mut result = Vec::new();
        let mut keep = |built: Strings| {
            result.extend(built.iter().map(|entry| entry.to_str().unwrap().to_owned()));
            Ok(())
        };
        with_strings(given, |given| with_settings(given, &SETTINGS, are_wanted, &mut keep))
            .unwrap();
        result
    }

    #[test]
    fn variables_come_back_once_and_then_stay_the_same() {
        let cases: [(&[&str], &str); 7] = [
            (&[], "S=a:b LD_PRELOAD=/r.so LD_AUDIT=/a.so"),
            (&["S=x", "SS=1", "S", "S=y"], "SS=1 S S=a:b LD_PRELOAD=/r.so LD_AUDIT=/a.so"),
            (&["LD_PRELOAD=", "LD_AUDIT=::"], "S=a:b LD_PRELOAD=/r.so LD_AUDIT=/a.so"),
            (&["LD_PRELOAD=u /r.so:v /r.so"], "S=a:b LD_PRELOAD=u:/r.so:v LD_AUDIT=/a.so"),
            (&["LD_PRELOAD=/r.so.1"], "S=a:b LD_PRELOAD=/r.so:/r.so.1 LD_AUDIT=/a.so"),
            (&["LD_PRELOAD=/r.so:u", "LD_PRELOAD=v"], "S=a:b LD_PRELOAD=/r.so:v LD_AUDIT=/a.so"),
            (
                &["LD_AUDIT=/a.so:u", "LD_AUDIT=v:/a.so"],
                "S=a:b LD_PRELOAD=/r.so LD_AUDIT=/a.so:u:v",
            ),
        ];
        for (given, expected) in cases {
            let expected: Vec<_> = expected.split(' ').collect();
            assert_eq!(rebuilt(given, true), expected);
            assert_eq!(rebuilt(&expected, true), expected);
        }
    }

    #[test]
    fn removal_leaves_the_users_own_items() {
        let given = ["S=a:b", "LD_PRELOAD=/r.so:u", "LD_AUDIT=/a.so", "HOME=/"];
        assert_eq!(rebuilt(&given, false), ["HOME=/", "LD_PRELOAD=u"]);
    }

    #[test]
    fn environments_of_every_size_fit() {
        for count in (240..260).chain([1020, 5000, 20_000]) {
            assert_eq!(rebuilt(&vec!["A=1"; count], true).len(), count + SETTINGS.len());
        }
    }
}
