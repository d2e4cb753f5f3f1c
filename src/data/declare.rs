//! The TypeScript declarations of all that crosses the boundary. The build checks `ts/` against them.

use std::collections::BTreeMap;

const HEADER: &str = r#"// Generated from src/ by the build.
import type { Buffer } from "node:buffer";
import type { Resource } from "./resource";
"#;

pub trait Declare {
    /// Its TypeScript type, whose named parts it adds to `types`.
    fn declare(types: &mut Types) -> String;
}

/// `declare!("number": f64, u32)`, or `declare!("Array<{}>": Vec<T>)`.
macro_rules! declare {
    ($ts:literal: $generic:ident<T>) => {
        impl<T: $crate::data::Declare> $crate::data::Declare for $generic<T> {
            fn declare(types: &mut $crate::data::Types) -> String {
                format!($ts, T::declare(types))
            }
        }
    };
    ($ts:literal: $($type:ty),+) => {
        $(impl $crate::data::Declare for $type {
            fn declare(_: &mut $crate::data::Types) -> String {
                $ts.to_owned()
            }
        })+
    };
}
pub(crate) use declare;

declare!("undefined": ());
declare!("boolean | undefined": bool);
declare!("number": f64, u8, u16, u32, u64, i64, usize, std::time::Duration);
declare!("string": String, &str, std::path::PathBuf);
declare!("Buffer": bytes::Bytes);
declare!("{} | undefined": Option<T>);
declare!("Array<{}>": Vec<T>);

#[derive(Default)]
pub struct Types(BTreeMap<&'static str, String>);

impl Types {
    pub fn define(&mut self, name: &'static str, body: impl FnOnce(&mut Self) -> String) -> String {
        if !self.0.contains_key(name) {
            // First, since the body may refer to the name.
            self.0.insert(name, String::new());
            let body = body(self);
            self.0.insert(name, body);
        }
        name.to_owned()
    }
}

/// A member with no key is an object whose fields are taken in.
pub fn object_type(members: Vec<(&str, String)>) -> String {
    let (mut bases, mut fields) = (String::new(), String::new());
    for (key, ts) in members {
        match key {
            "" => bases += &format!("{ts} & "),
            _ if key == "options" || ts.ends_with("undefined") => {
                fields += &format!("  {key}?: {ts};\n")
            }
            _ => fields += &format!("  {key}: {ts};\n"),
        }
    }
    format!("{bases}{{\n{fields}}}")
}

/// A method of the addon, or a request to an injected SDK.
pub struct Signature {
    pub of: &'static str,
    pub name: &'static str,
    /// Of its argument and its result.
    pub types: fn(&mut Types) -> [String; 2],
}

inventory::collect!(Signature);

/// `roots` declare what belongs to no signature.
pub fn declarations(roots: &[fn(&mut Types) -> String]) -> String {
    let (mut types, mut lines) = (Types::default(), Vec::new());
    for Signature {
        of,
        name,
        types: types_of,
    } in inventory::iter
    {
        let [args, result] = types_of(&mut types);
        lines.push(format!(
            "export interface {of} {{ {name}(args: {args}): {result} }}\n"
        ));
    }
    lines.sort();
    roots.iter().for_each(|declare| drop(declare(&mut types)));
    lines.extend((types.0.iter()).map(|(name, body)| format!("export type {name} = {body};\n")));
    HEADER.to_owned() + &lines.concat()
}
