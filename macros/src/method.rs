//! A function as a method of the addon.

use heck::ToUpperCamelCase;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::Parser;
use syn::{FnArg, Ident, ItemFn, LitStr, Pat, Result, parse_quote};

use crate::js_name;

pub fn expand(settings: TokenStream, mut function: ItemFn) -> Result<TokenStream> {
    let (mut of, mut mode): (LitStr, Ident) = (parse_quote!("runtime"), parse_quote!(Abortable));
    let parser = syn::meta::parser(|meta| {
        match meta.path.require_ident()?.to_string().as_str() {
            "of" => of = meta.value()?.parse()?,
            "mode" => mode = meta.value()?.parse()?,
            _ => return Err(meta.error("no such setting")),
        }
        Ok(())
    });
    parser.parse2(settings)?;

    let (mut fields, mut names, mut options) = (Vec::new(), Vec::new(), Vec::new());
    for input in function.sig.inputs.iter_mut().skip(1) {
        fields.push(quote!(#input));
        if let FnArg::Typed(parameter) = input {
            parameter.attrs.clear();
            names.push(parameter.pat.clone());
            if matches!(&*parameter.pat, Pat::Ident(name) if name.ident == "options") {
                options.push(parameter.ty.clone());
            }
        }
    }
    let (ident, name) = (&function.sig.ident, js_name(&function.sig.ident));
    let args = format_ident!(
        "{}Args",
        format!("{} {name}", of.value()).to_upper_camel_case()
    );
    let wrap = function.sig.asyncness.map(|_| quote!(Ok));
    Ok(quote! {
        #function

        mod #ident {
            use super::*;
            use crate::binding::{bridge, call};

            #[derive(relay_macros::FromJs)]
            struct #args { #(#fields),* }

            fn begin(call: Call, #args { #(#names),* }: #args)
                -> Result<impl Future<Output = Result<impl crate::data::ToJs>> + Send + 'static> {
                #wrap(super::#ident(call, #(#names),*))
            }

            #[napi_derive::napi(namespace = #of, js_name = #name, catch_unwind)]
            #[cfg_attr(test, allow(dead_code))]
            pub fn export(core: &bridge::Core, id: u32, args: napi::Unknown<'_>, callbacks: napi::bindgen_prelude::Object<'_>) {
                core.start((#of, #name, call::Mode::#mode), id, args, callbacks, begin);
            }

            inventory::submit!(crate::data::Signature { of: #of, name: #name, types: |types| call::types_of(begin, types) });
            #(inventory::submit!(crate::binding::unknown_options::OptionsOf { owner: (#of, #name), keys: <#options as FromJs>::keys });)*
        }
    })
}
