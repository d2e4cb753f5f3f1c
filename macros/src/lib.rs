//! Derives the conversions and the TypeScript declarations of `src/binding` from one definition.
//! napi's own derived readers quote a bad value, which may be a secret, and lose its path.

mod derive;
mod method;

use proc_macro::TokenStream;
use syn::{Error, parse_macro_input};

/// On a field, `#[js(read = f)]` names its reader, `#[js(ts = "…")]` its declared type,
/// and `#[js(flatten)]` takes in another struct.
#[proc_macro_derive(FromJs, attributes(js))]
pub fn from_js(item: TokenStream) -> TokenStream {
    let code = derive::from_js(&parse_macro_input!(item), false);
    code.unwrap_or_else(Error::into_compile_error).into()
}

/// `FromJs` for a bag of options, which also checks the keys that the struct lacks.
#[proc_macro_derive(Options, attributes(js))]
pub fn options(item: TokenStream) -> TokenStream {
    let code = derive::from_js(&parse_macro_input!(item), true);
    code.unwrap_or_else(Error::into_compile_error).into()
}

/// An enum of bare names gives `"kebab-case"` words; any other, `{ type, ...fields }` or
/// `{ type, values }`. `#[js(tag = "…")]` renames `type`.
#[proc_macro_derive(ToJs, attributes(js))]
pub fn to_js(item: TokenStream) -> TokenStream {
    let code = derive::to_js(&parse_macro_input!(item));
    code.unwrap_or_else(Error::into_compile_error).into()
}

/// Exports `fn name(call: Call, …)`, whose further parameters are the fields of its argument. It
/// is `async`, or returns a future from work that must be done in call order. `of = "run"` names
/// its object, and `mode = …` its `Mode`.
#[proc_macro_attribute]
pub fn method(settings: TokenStream, item: TokenStream) -> TokenStream {
    let code = method::expand(settings.into(), parse_macro_input!(item));
    code.unwrap_or_else(Error::into_compile_error).into()
}

fn js_name(ident: &syn::Ident) -> String {
    heck::AsLowerCamelCase(ident.to_string())
        .to_string()
        .replace("Mib", "MiB")
}
