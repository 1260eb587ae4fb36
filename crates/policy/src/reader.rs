//! From TOML to a [`Policy`].

use crate::error::{Error, Located, Source};
use crate::{Compartment, Policy, quantity};
use bulkhead_abi::plan::Limits;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MAX_NAME: usize = 64;
const EXAMPLE: &str = "start with `[compartment.gzip]` and, below it, `libraries = [\"libz\"]`";
const KEYS: &str =
    "the keys are libraries, contracts, memory, deadline, backend, scope, read and write";
const SYNTAX: &str = "a policy is TOML: each key appears once, and text goes in straight quotes, \
                      as in `memory = \"256 MiB\"`";

type Value<'a> = Spanned<DeValue<'a>>;

pub fn read(source: &Arc<Source>, directory: &Path) -> Result<Policy, Error> {
    let document = DeTable::parse(&source.text)
        .map_err(|error| source.error(error.span().unwrap_or(0..0), error.message(), SYNTAX))?;
    let mut reader = Reader { source, directory, libraries: HashSet::new() };
    let mut compartments = Vec::new();
    for (key, value) in reader.entries(document.get_ref())? {
        if !key.value.eq_ignore_ascii_case("compartment") {
            let key_name = key.value.escape_debug();
            return Err(key.error(&format!("unknown key `{key_name}`\n{EXAMPLE}")));
        }
        for (name, value) in reader.entries(reader.table(&key, value)?)? {
            compartments.push(reader.compartment(&name, value)?);
        }
    }
    if compartments.is_empty() {
        return Err(source.error(0..0, "the policy has no compartment", EXAMPLE));
    }
    Ok(Policy { compartments })
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    directory: &'a Path,
    /// Those of every compartment so far.
    libraries: HashSet<PathBuf>,
}

impl Reader<'_> {
    fn compartment(&mut self, name: &Located<&str>, value: &Value) -> Result<Compartment, Error> {
        let table = self.table(name, value)?;
        let allowed = |c: char| c.is_alphanumeric() || "-_.+".contains(c);
        if !(1..=MAX_NAME).contains(&name.value.chars().count()) || !name.value.chars().all(allowed)
        {
            return Err(name.error(&format!(
                "this cannot name a compartment\nuse 1 to {MAX_NAME} letters, digits, `-`, `_`, \
                 `.` and `+`"
            )));
        }
        let mut compartment = Compartment {
            name: name.value.into(),
            libraries: Vec::new(),
            contracts: Vec::new(),
            limits: Limits::default(),
        };
        let limits = &mut compartment.limits;
        for (key, value) in self.entries(table)? {
            match key.value.to_ascii_lowercase().as_str() {
                "libraries" => compartment.libraries = self.libraries(value)?,
                "contracts" => compartment.contracts = self.contracts(value)?,
                "memory" => {
                    limits.memory = Some(self.quantity(value, quantity::memory, "256 MiB")?);
                }
                "deadline" => {
                    limits.deadline = Some(self.quantity(value, quantity::deadline, "500ms")?);
                }
                "backend" => self.choice(value, "backend", "inline", ["process", "vault"])?,
                "scope" => self.choice(value, "scope", "process", ["thread", "object"])?,
                grant @ ("read" | "write") => self.no_grants(value, grant)?,
                _ => {
                    let key_name = key.value.escape_debug();
                    return Err(key.error(&format!("unknown key `{key_name}`\n{KEYS}")));
                }
            }
        }
        if compartment.libraries.is_empty() {
            return Err(name.error("this compartment has no library\nadd `libraries = [\"libz\"]`"));
        }
        Ok(compartment)
    }

    fn libraries(&mut self, value: &Value) -> Result<Vec<Located<String>>, Error> {
        let mut libraries = self.list(value, "libz")?;
        if libraries.is_empty() {
            let help = "name a library, as in `[\"libz\"]`, or remove the compartment";
            return Err(self.source.error(value.span(), "the list of libraries is empty", help));
        }
        for library in &mut libraries {
            if library.value.contains('/') {
                let path = self.resolve(&library.value).into_os_string().into_string();
                library.value = path.map_err(|_| {
                    library.error("the policy's directory is not UTF-8\ngive an absolute path")
                })?;
            }
            let identity = library.value.strip_prefix("lib").unwrap_or(&library.value);
            if !self.libraries.insert(identity.into()) {
                return Err(library.error(&format!(
                    "`{}` is listed twice\nlist each library once, in one compartment",
                    library.value
                )));
            }
        }
        Ok(libraries)
    }

    fn contracts(&self, value: &Value) -> Result<Vec<Located<PathBuf>>, Error> {
        let paths = self.list(value, "libfoo.contract")?.into_iter();
        Ok(paths.map(|path| path.map(|path| self.resolve(&path))).collect())
    }

    fn resolve(&self, path: &str) -> PathBuf {
        self.directory.join(path).components().collect()
    }

    fn quantity<T>(
        &self,
        value: &Value,
        parse: fn(&str) -> Result<T, String>,
        example: &str,
    ) -> Result<T, Error> {
        let parsed = match value.get_ref() {
            DeValue::String(text) => parse(text),
            DeValue::Integer(number) => parse(&number.to_string()),
            DeValue::Float(number) => parse(number.as_str()),
            other => Err(format!("expected a number and a unit, found {}", other.type_str())),
        };
        let help = format!("write it like \"{example}\"");
        parsed.map_err(|message| self.source.error(value.span(), &message, &help))
    }

    fn choice(&self, value: &Value, key: &str, only: &str, absent: [&str; 2]) -> Result<(), Error> {
        let word = self.text(value, only)?.value.to_ascii_lowercase();
        let message = match word.as_str() {
            word if word == only => return Ok(()),
            word if absent.contains(&word) => {
                format!("{key} \"{word}\" is not available in this version")
            }
            word => format!("unknown {key} \"{word}\""),
        };
        Err(self.source.error(value.span(), &message, &format!("write `{key} = \"{only}\"`")))
    }

    fn no_grants(&self, value: &Value, key: &str) -> Result<(), Error> {
        match self.list(value, "/usr/share/zoneinfo")?.first() {
            None => Ok(()),
            Some(path) => Err(path.error(&format!(
                "`{key}` grants are not available in this version\n\
                 remove the key; a sealed library can open no file"
            ))),
        }
    }

    fn table<'v, 't>(
        &self,
        key: &Located<&str>,
        value: &'v Value<'t>,
    ) -> Result<&'v DeTable<'t>, Error> {
        let table = value.get_ref().as_table();
        table.ok_or_else(|| key.error(&format!("expected a compartment with a name\n{EXAMPLE}")))
    }

    /// In the file's order. Keys that differ only in case are the same key.
    fn entries<'v, 't>(
        &self,
        table: &'v DeTable<'t>,
    ) -> Result<Vec<(Located<&'v str>, &'v Value<'t>)>, Error> {
        let mut sorted: Vec<_> = table.iter().collect();
        sorted.sort_by_key(|(key, _)| key.span().start);
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for (key, value) in sorted {
            let key = self.source.locate(key.get_ref().as_ref(), key.span());
            if !seen.insert(str::to_lowercase(key.value)) {
                return Err(key.error("this key appears twice\nspell it one way, and set it once"));
            }
            entries.push((key, value));
        }
        Ok(entries)
    }

    fn list(&self, value: &Value, example: &str) -> Result<Vec<Located<String>>, Error> {
        let Some(items) = value.get_ref().as_array() else {
            let message = format!("expected a list, found {}", value.get_ref().type_str());
            let help = format!("write it like `[\"{example}\"]`");
            return Err(self.source.error(value.span(), &message, &help));
        };
        items.iter().map(|item| self.text(item, example)).collect()
    }

    fn text(&self, value: &Value, example: &str) -> Result<Located<String>, Error> {
        let message = match value.get_ref().as_str().map(str::trim) {
            None => format!("expected text in quotes, found {}", value.get_ref().type_str()),
            Some("") => "this text is empty".into(),
            Some(text) if text.contains(char::is_control) => {
                "this text has a control character".into()
            }
            Some(text) => return Ok(self.source.locate(text.into(), value.span())),
        };
        Err(self.source.error(value.span(), &message, &format!("write it like \"{example}\"")))
    }
}
