SELECT version FROM shop_schema;
