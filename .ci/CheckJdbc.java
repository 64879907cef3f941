import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;

/** The JDBC part of check_postgres.py: {@code java -cp DRIVER CheckJdbc.java URL USER PASSWORD}. */
public class CheckJdbc {
  public static void main(String[] arguments) throws Exception {
    try (var connection = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
      checkMetadata(connection);
      checkPrepared(connection);
      checkFetchSize(connection);
    }
  }

  static void same(Object actual, Object expected) {
    if (!Objects.equals(actual, expected)) throw new AssertionError(actual + " is not " + expected);
  }

  static List<String> texts(ResultSet rows, String... columns) throws SQLException {
    var found = new ArrayList<String>();
    while (rows.next()) {
      var row = new StringJoiner(" ");
      for (var column : columns) row.add(rows.getString(column));
      found.add(row.toString());
    }
    return found;
  }

  static void checkMetadata(Connection connection) throws SQLException {
    var about = connection.getMetaData();
    same(connection.getSchema(), "main");
    same(connection.getTransactionIsolation(), Connection.TRANSACTION_READ_COMMITTED);
    same(texts(about.getSchemas(), "TABLE_SCHEM"), List.of("main", "pg_catalog"));
    var tables = about.getTables(null, "main", "%", new String[] {"TABLE", "VIEW"});
    same(texts(tables, "TABLE_NAME", "TABLE_TYPE"), List.of("trips TABLE", "kinds VIEW"));
    same(
        texts(about.getColumns(null, "main", "kinds", "%"), "COLUMN_NAME", "TYPE_NAME"),
        List.of("n int8", "price numeric", "tags _text", "point json", "at timestamptz"));
    var price = about.getColumns(null, null, "kin_s", "price");
    same(texts(price, "COLUMN_SIZE", "DECIMAL_DIGITS"), List.of("10 2"));
    same(about.getPrimaryKeys(null, "main", "trips").next(), false);
    same(about.getImportedKeys(null, "main", "trips").next(), false);
    same(about.getIndexInfo(null, "main", "trips", false, true).next(), false);
    same(texts(about.getTypeInfo(), "TYPE_NAME").contains("interval"), true);
    same(about.getSQLKeywords().contains("ilike"), true);
    var rows = connection.createStatement().executeQuery("select *, interval 1 day from kinds");
    same(rows.getMetaData().getColumnTypeName(6), "interval");
    same(rows.getMetaData().getColumnType(6), Types.OTHER);
    rows.next();
    same(List.of((Object[]) rows.getArray("tags").getArray()), List.of("a", "b c"));
  }

  /** From its fifth run the driver names the statement, and asks for binary values. */
  static void checkPrepared(Connection connection) throws SQLException {
    var sql = "select ? + 1, ?, ?, ?, ?, ?, count(*) from trips where id < ? and started < ?";
    var statement = connection.prepareStatement(sql);
    var at = OffsetDateTime.parse("2026-05-01T10:00:00.123456Z");
    for (int run = 0; run < 12; run++) {
      var price = new BigDecimal("-12345678901234567890.5").movePointLeft(run);
      var day = LocalDate.of(9999, 12, 31).minusYears(run * 900);
      if (run == 8) statement.setNull(1, Types.INTEGER);
      else statement.setInt(1, run);
      statement.setString(2, "it's " + run);
      statement.setBigDecimal(3, price);
      statement.setObject(4, day);
      statement.setObject(5, at);
      statement.setDouble(6, run / 3.0);
      statement.setLong(7, 0);
      statement.setTimestamp(8, Timestamp.valueOf("2030-01-01 00:00:00"));
      var rows = statement.executeQuery();
      rows.next();
      same(rows.getObject(1), run == 8 ? null : (Object) (run + 1L));
      same(rows.getString(2), "it's " + run);
      same(rows.getBigDecimal(3), price);
      same(rows.getObject(4, LocalDate.class), day);
      same(rows.getObject(5, OffsetDateTime.class), at);
      same(rows.getDouble(6), run / 3.0);
      same(rows.getLong(7), 0L);
    }
    var onDay = connection.prepareStatement("select date '2026-05-01' = ?");
    onDay.setDate(1, java.sql.Date.valueOf("2026-05-01"));
    var rows = onDay.executeQuery();
    same(rows.next() && rows.getBoolean(1), true);
  }

  /** The query has no end, so its rows must come as they are fetched. */
  static void checkFetchSize(Connection connection) throws SQLException {
    connection.setAutoCommit(false);
    var statement = connection.createStatement();
    statement.setFetchSize(700);
    var rows = statement.executeQuery("select * from range(9000000000000000000)");
    for (long expected = 0; expected < 20_000; expected++) {
      rows.next();
      same(rows.getLong(1), expected);
    }
    rows.close();
    connection.commit();
  }
}
