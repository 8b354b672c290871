# A floor for office hours and a cap for the weekend, around a duty cycle target.
version: 1
prometheus: {url: "http://127.0.0.1:9090"}

scaling:
  - name: assistant
    target:
      kubernetes: {namespace: default, deployment: assistant}
    replicas: {min: 1, max: 12}
    startup: 3m               # the floor applies this much early, so that it serves on time
    signals:
      - duty_cycle: 60%
    schedules:
      - {name: office hours, days: mon-fri, from: "08:00", to: "18:00", time_zone: Europe/Berlin, min: 4}
      - {name: weekend, days: [sat, sun], time_zone: Europe/Berlin, max: 2}
