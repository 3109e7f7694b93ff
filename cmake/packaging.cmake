# What `cmake --install` installs, and the Debian package that `cpack` makes of it.
include(GNUInstallDirs)

set(manual ${PROJECT_BINARY_DIR}/manual)
install(TARGETS kvmprof)
install(DIRECTORY ${manual}/man1 TYPE MAN)
install(FILES ${manual}/bash/kvmprof
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)  # Debian's name for it
# systemd looks in lib/, whatever folder the libraries have.
install(FILES packaging/kvmprof.service DESTINATION lib/systemd/system)

# Under /usr, Debian's zsh looks in a folder of its own. The prefix is final only when installing.
install(CODE "
  set(folder site-functions)
  if(CMAKE_INSTALL_PREFIX MATCHES \"/usr$\" AND EXISTS /etc/debian_version)
    set(folder vendor-completions)
  endif()
  file(INSTALL \"${manual}/zsh/_kvmprof\"
       DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_DATADIR}/zsh/\${folder}\")")

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "The kvmprof authors <kvmprof@packages.invalid>")
set(CPACK_PACKAGE_DESCRIPTION
    "kvmprof shows the functions and call stacks of KVM guests from the host, with
nothing installed in the guest. It takes perf's options, and reads and writes
perf's files.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# The libraries are loaded when they are asked for, so dpkg-shlibdeps cannot see them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libarchive13, libipt2, libmicrohttpd12, libpfm4")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libdebuginfod1, libunwind8, less")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, libguestfs0")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    ${PROJECT_SOURCE_DIR}/packaging/postinst ${PROJECT_SOURCE_DIR}/packaging/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
