//! `collect` into a B-tree sorts first, and each use of that adds 4 KB to the binary.

pub(crate) fn ordered<C: Default + Extend<T>, T>(items: impl IntoIterator<Item = T>) -> C {
    let mut collection = C::default();
    collection.extend(items);
    collection
}

pub(crate) fn object<K: Into<String>>(
    fields: impl IntoIterator<Item = (K, serde_json::Value)>,
) -> serde_json::Value {
    serde_json::Value::Object(ordered(fields.into_iter().map(|(key, value)| (key.into(), value))))
}
