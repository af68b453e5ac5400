# An overlay: sessions are kept in PostgreSQL. Set SEAMLINE_POSTGRES_URL. Needs the "postgres" extra.
plugins:
  - {id: sessions, disabled: true}
  - {id: postgres, name: sessions-postgres}
