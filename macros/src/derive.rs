//! `FromJs` and `ToJs`, each with its `Declare`.

use heck::ToKebabCase;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Attribute, DeriveInput, Expr, Fields, Ident, ItemStruct, LitStr, Result};

use crate::js_name;

#[derive(Default)]
struct Settings {
    flatten: bool,
    read: Option<Expr>,
    ts: Option<Expr>,
    tag: Option<LitStr>,
}

fn settings(attributes: &[Attribute]) -> Result<Settings> {
    let mut found = Settings::default();
    for attribute in attributes.iter().filter(|each| each.path().is_ident("js")) {
        attribute.parse_nested_meta(|meta| {
            match meta.path.require_ident()?.to_string().as_str() {
                "flatten" => found.flatten = true,
                "read" => found.read = Some(meta.value()?.parse()?),
                "ts" => found.ts = Some(meta.value()?.parse()?),
                "tag" => found.tag = Some(meta.value()?.parse()?),
                _ => return Err(meta.error("no such setting")),
            }
            Ok(())
        })?;
    }
    Ok(found)
}

/// An expression that gives the type of an object with these named fields.
fn object_type(fields: &Fields) -> Result<TokenStream> {
    let mut members = Vec::new();
    for field in fields {
        let (own, ty) = (settings(&field.attrs)?, &field.ty);
        let key = field.ident.as_ref().filter(|_| !own.flatten).map(js_name);
        let (key, declared) = (key.unwrap_or_default(), quote!(<#ty>::declare(types)));
        let declared = own.ts.map_or(declared, |ts| quote!((#ts).to_owned()));
        members.push(quote!((#key, #declared)));
    }
    Ok(quote!(object_type(vec![#(#members),*])))
}

/// `impls` and the `Declare` of `name`, in a scope that has what they use.
fn declared(name: &Ident, ts: TokenStream, impls: TokenStream) -> TokenStream {
    quote!(const _: () = {
        use crate::data::{Declare, ToJs, Types, Value, object_type};
        impl Declare for #name {
            fn declare(types: &mut Types) -> String {
                types.define(stringify!(#name), |types| #ts)
            }
        }
        #impls
    };)
}

pub fn from_js(item: &ItemStruct, is_options: bool) -> Result<TokenStream> {
    let (name, mut reads, mut keys) = (&item.ident, Vec::new(), Vec::new());
    for field in &item.fields {
        let (own, ident, ty) = (settings(&field.attrs)?, &field.ident, &field.ty);
        let read = own.read.map_or(quote!(FromJs::read), |read| quote!(#read));
        if own.flatten {
            reads.push(quote!(#ident: <#ty>::read_fields(input)?));
            keys.push(quote!(<#ty>::keys()));
        } else {
            let key = ident.as_ref().map(js_name);
            // A field that keeps its refusal also keeps that of a getter which throws.
            let keeps_refusal = quote!(#ty).to_string().starts_with("Result <");
            reads.push(if keeps_refusal {
                quote!(#ident: input.leniently(|input| input.field(#key, #read)).flatten())
            } else {
                quote!(#ident: input.field(#key, #read)?)
            });
            keys.push(quote!(vec![#key]));
        }
    }
    let impls = quote!(use crate::binding::input::{FromJs, Input};
    impl FromJs for #name {
        fn read(input: &Input) -> crate::error::Result<Self> {
            if #is_options { input.options() } else { Self::read_fields(input) }
        }
        fn read_fields(input: &Input) -> crate::error::Result<Self> {
            Ok(Self { #(#reads),* })
        }
        fn keys() -> Vec<&'static str> {
            <[Vec<_>]>::concat(&[#(#keys),*])
        }
    });
    let ts = object_type(&item.fields)?;
    Ok(declared(
        name,
        quote!(#ts.replace("Array<", "ReadonlyArray<")),
        impls,
    ))
}

pub fn to_js(item: &DeriveInput) -> Result<TokenStream> {
    let (name, mut arms, mut types) = (&item.ident, Vec::new(), Vec::new());
    let variants = match &item.data {
        syn::Data::Enum(data) => Vec::from_iter(
            data.variants
                .iter()
                .map(|each| (Some(&each.ident), &each.fields)),
        ),
        syn::Data::Struct(data) => vec![(None, &data.fields)],
        syn::Data::Union(_) => {
            return Err(syn::Error::new_spanned(
                name,
                "a union has no form in JavaScript",
            ));
        }
    };
    let key = settings(&item.attrs)?
        .tag
        .map_or("type".to_owned(), |tag| tag.value());
    let is_words = variants.iter().all(|(_, fields)| fields.is_empty());
    for (variant, fields) in variants {
        if let Some(variant) = variant.filter(|_| is_words) {
            let word = variant.to_string().to_kebab_case();
            arms.push(quote!(Self::#variant => #word.to_js()));
            types.push(quote!(format!("{:?}", #word)));
            continue;
        }
        let members = Vec::from_iter(fields.members());
        let values = Vec::from_iter((0..members.len()).map(|index| format_ident!("field{index}")));
        let (entries, ts) = if let Fields::Unnamed(_) = fields {
            let types = fields.iter().map(|field| &field.ty);
            let tuple =
                quote!(format!("{{ values: [{}] }}", [#(<#types>::declare(types)),*].join(", ")));
            (
                quote!(("values", Value::Array(vec![#(#values.to_js()),*]))),
                tuple,
            )
        } else {
            let keys = fields
                .iter()
                .flat_map(|field| field.ident.as_ref().map(js_name));
            (quote!(#((#keys, #values.to_js())),*), object_type(fields)?)
        };
        let (tag, variant) = (Vec::from_iter(variant.map(js_name)), variant.iter());
        arms.push(quote!(Self #(::#variant)* { #(#members: #values),* } => Value::Object(vec![#((#key, #tag.to_js()),)* #entries])));
        types.push(quote!(#(format!("{{ {}: {:?} }} & ", #key, #tag) + &)* #ts));
    }
    let impls =
        quote!(impl ToJs for #name { fn to_js(self) -> Value { match self { #(#arms),* } } });
    Ok(declared(name, quote!([#(#types),*].join(" | ")), impls))
}
