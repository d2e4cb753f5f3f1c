//! `uploadFile`, `uploadBundle` and `downloadFile`.

use std::path::PathBuf;

use super::{Method, method, work};
use crate::binding::input::Input;
use crate::binding::value::Value;
use crate::error::Result;
use crate::provider::Content;
use crate::runtime::BundleFile;

pub const METHODS: &[Method] = &[
    method("uploadFile", |runtime, args, _| {
        let (name, file) = (args.sandbox()?, file(args)?);
        work(async move { runtime.upload(&name, &[file]).await })
    }),
    method("uploadBundle", |runtime, args, _| {
        let (name, files) = (args.sandbox()?, args.options()?.get("files")?.list(file)?);
        work(async move { runtime.upload(&name, &files).await })
    }),
    method("downloadFile", |runtime, args, _| {
        let (name, source) = (args.sandbox()?, args.get("source")?.string()?);
        let destination = args.get("destination")?;
        if !destination.is_truthy() {
            return work(async move { runtime.read_file(&name, &source).await.map(Value::Buffer) });
        }
        let destination = PathBuf::from(destination.string()?);
        work(async move { runtime.download_file(&name, &source, &destination).await })
    }),
];

fn file(file: &Input) -> Result<BundleFile> {
    let source = file.get("source")?;
    let content = if source.is_string() {
        Content::HostFile(source.string()?.into())
    } else {
        Content::Bytes(source.bytes(usize::MAX)?)
    };
    Ok(BundleFile {
        content,
        destination: file.get("destination")?.string()?,
    })
}
