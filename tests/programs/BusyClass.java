// Spends its time in checksum, called by buildReport, until it is killed.
public class BusyClass {
  static volatile int sink;

  static int checksum(int count) {
    int sum = 0;
    for (int i = 0; i < count; i++) sum = sum * 31 + i;
    return sum;
  }

  static void buildReport() {
    for (int i = 0; i < 20; i++) sink ^= checksum(20000);
  }

  public static void main(String[] arguments) {
    for (int round = 0; ; round++) {
      buildReport();
      if (round == 500) System.out.println("warm");
    }
  }
}
