//! The types of columns, with all that they are made of, read in the same way on both sides.

use hashbrown::{HashMap, HashSet};

use super::side::{Name, Side, any_of, letter};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, query};
use crate::publisher::session::Failure;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TypeId {
    pub oid: Oid,
    pub modifier: i32,
}

impl TypeId {
    pub fn parse(oid: &Text, modifier: &Text) -> Self {
        Self { oid: query::oid(oid), modifier: query::number(modifier).unwrap_or(-1) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Array(TypeId),
    Domain(TypeId),
    Enum,
    Other,
}

pub(super) struct Type {
    pub id: TypeId,
    pub name: Name,
    /// With its modifier, as SQL must spell it.
    pub spelled: Text,
    pub kind: Kind,
    /// Whether it takes any string, if that is short enough.
    pub is_string: bool,
    /// In their order.
    pub labels: Vec<Text>,
    /// Of a composite type, in their order.
    pub fields: Vec<TypeId>,
}

impl Type {
    pub fn built_in_name(&self) -> Option<&[u8]> {
        (self.name.schema.as_bytes() == b"pg_catalog").then(|| self.name.name.as_bytes())
    }
}

pub(super) struct Types {
    by_id: HashMap<TypeId, Type>,
    by_name: HashMap<Name, TypeId>,
}

impl Types {
    /// Those that are `used`, those that have one of the `names`, and all that they are made of.
    pub fn read<'n>(
        side: &mut impl Side,
        used: HashSet<TypeId>,
        names: impl Iterator<Item = &'n Name>,
    ) -> Result<Self, Failure> {
        let oids = Text::join(used.iter().map(|id| text![id.oid.to_u32()]), ",");
        let modifiers = Text::join(used.iter().map(|id| text![id.modifier]), ",");
        let rows = side.ask::<11>(text![
            "WITH RECURSIVE link (oid, modifier) AS (
                 SELECT * FROM unnest('{",
            oids,
            "}'::oid[], '{",
            modifiers,
            "}'::int[])
                 UNION SELECT oid, -1 FROM pg_type WHERE typname = ANY (ARRAY[",
            Text::join(names.map(|name| query::literal(&name.name)), ", "),
            "]::name[])
                 UNION SELECT part.* FROM link, LATERAL (
                     SELECT typbasetype, typtypmod FROM pg_type t
                     WHERE t.oid = link.oid AND typtype = 'd'
                     UNION ALL SELECT typelem, modifier FROM pg_type t
                     WHERE t.oid = link.oid AND typtype = 'b' AND typlen = -1 AND typelem <> 0
                     UNION ALL SELECT atttypid, -1 FROM pg_attribute
                     WHERE attrelid = (SELECT typrelid FROM pg_type t WHERE t.oid = link.oid)
                       AND attnum > 0 AND NOT attisdropped
                     OFFSET 0) part
             )
             SELECT link.oid, modifier, (SELECT nspname FROM pg_namespace n WHERE n.oid = typnamespace),
                    typname, format_type(link.oid, modifier), typtype, typbasetype, typtypmod,
                    CASE WHEN typlen = -1 THEN nullif(typelem, 0) END, typcategory = 'S',
                    (SELECT string_agg(atttypid::text, ' ' ORDER BY attnum) FROM pg_attribute
                     WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped)
             FROM link, LATERAL (SELECT * FROM pg_type t WHERE t.oid = link.oid OFFSET 0) t"
        ])?;
        let mut by_id = HashMap::new();
        for [oid, modifier, schema, name, spelled, kind, rest @ ..] in rows {
            let [base, base_modifier, element, is_string, fields] = rest;
            let kind = match letter(&kind) {
                b'd' => Kind::Domain(TypeId::parse(&base, &base_modifier)),
                b'e' => Kind::Enum,
                b'b' if !element.is_empty() => Kind::Array(TypeId::parse(&element, &modifier)),
                _ => Kind::Other,
            };
            let (id, name) = (TypeId::parse(&oid, &modifier), Name { schema, name });
            let fields = query::numbers::<u32>(&fields);
            let fields = fields.map(|oid| TypeId { oid: oid.into(), modifier: -1 }).collect();
            let (is_string, labels) = (query::is_true(&is_string), Vec::new());
            by_id.insert(id, Type { id, name, spelled, kind, is_string, labels, fields });
        }

        let enums = by_id.values().filter(|each| each.kind == Kind::Enum).map(|each| each.id.oid);
        let labels = side.ask(text![
            "SELECT enumtypid, enumlabel FROM pg_enum WHERE enumtypid = ",
            any_of(enums),
            " ORDER BY enumsortorder"
        ])?;
        for [oid, label] in labels {
            if let Some(each) = by_id.get_mut(&TypeId { oid: query::oid(&oid), modifier: -1 }) {
                each.labels.push(label);
            }
        }
        let by_name = by_id.values().map(|each| (each.name.clone(), each.id)).collect();
        Ok(Self { by_id, by_name })
    }

    pub fn get(&self, id: TypeId) -> Option<&Type> {
        self.by_id.get(&id)
    }

    pub fn named(&self, name: &Name) -> Option<&Type> {
        self.get(*self.by_name.get(name)?)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.by_name.keys()
    }

    /// A type, what that is an array of or a domain over, and so on.
    pub fn layers(&self, id: TypeId) -> impl Iterator<Item = &Type> {
        std::iter::successors(self.get(id), |outer| match outer.kind {
            Kind::Array(inner) | Kind::Domain(inner) => self.get(inner),
            Kind::Enum | Kind::Other => None,
        })
    }

    /// The type of the single values, and how many arrays are around them.
    pub fn core(&self, id: TypeId) -> Option<(&Type, usize)> {
        let arrays = self.layers(id).filter(|layer| matches!(layer.kind, Kind::Array(_)));
        Some((self.layers(id).last()?, arrays.count()))
    }
}
