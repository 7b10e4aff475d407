//! SeaORM's queries are tracked like any others.

use sea_orm::{ActiveModelTrait, ColumnTrait, DatabaseConnection, EntityTrait, QueryFilter, Set};

use crate::rig::{BLOG, Site};

mod post {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "posts")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i32,
        pub author: i32,
        pub title: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[tokio::test]
async fn an_entity_depends_on_its_own_rows() {
    let site = Site::start(&[BLOG]).await;
    let of_bob = || {
        site.get("of bob", async |pool| {
            let posts = post::Entity::find().filter(post::Column::Author.eq(2));
            Ok(posts.one(&DatabaseConnection::from(pool)).await.unwrap().unwrap().title)
        })
    };
    let rename = async |id| {
        let post =
            post::ActiveModel { id: Set(id), title: Set("rum".into()), ..Default::default() };
        post.update(&DatabaseConnection::from(site.pool.clone())).await.unwrap();
        site.catch_up().await;
    };
    assert_eq!(of_bob().await, ("oil".into(), true));
    rename(1).await;
    assert_eq!(of_bob().await, ("oil".into(), false));
    rename(3).await;
    assert_eq!(of_bob().await, ("rum".into(), true));
    assert_eq!(site.report().tables[0].keys, ["author"]);
}
